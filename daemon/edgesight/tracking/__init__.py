"""Detections in, tracks out. Pure logic over stream time: no pixels, models, threads or clocks."""
