"""The releases whose interfaces the drop-ins follow. Apps compare these with what they need."""

ONNX_RUNTIME = "1.32.0"
LITERT = "2.4.1"
TFLITE_RUNTIME = "2.14.0"
