"""Vision operators and chains of them, against OpenCV."""
