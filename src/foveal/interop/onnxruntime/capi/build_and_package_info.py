"""What ONNX Runtime records of its build. One without CUDA has no `cuda_version` here."""

from foveal.interop import versions

package_name = "onnxruntime"
__version__ = versions.ONNX_RUNTIME
