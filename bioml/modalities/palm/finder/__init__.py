"""Small networks that find a palm in a photo, and the synthetic scenes that they learn from."""
