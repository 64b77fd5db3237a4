"""What the device knows and can be told, whichever way the word comes."""
