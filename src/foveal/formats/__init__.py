"""Files that people bring: TFLite and ONNX models, and images."""
