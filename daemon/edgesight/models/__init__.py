"""Reading a .tflite file, its labels, and the catalogue of named models."""
