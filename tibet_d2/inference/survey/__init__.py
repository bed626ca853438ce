"""From detections to what a survey reports. It needs neither the model nor the photos."""
