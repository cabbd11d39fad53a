"""ONNX models, and their multi-device annotations."""
