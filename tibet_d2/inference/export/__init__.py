"""A trained detector as one ONNX graph, from a photo's pixels to its boxes."""
