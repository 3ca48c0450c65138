"""`ai_edge_litert.intel_openvino_options`, all of which is refused."""

from foveal.interop.litert.errors import NPUS

IntelOpenVinoGraphBackend = NPUS.class_("IntelOpenVinoGraphBackend")
IntelOpenVinoOptions = NPUS.class_("IntelOpenVinoOptions")
IntelOpenVinoPerformanceMode = NPUS.class_("IntelOpenVinoPerformanceMode")
