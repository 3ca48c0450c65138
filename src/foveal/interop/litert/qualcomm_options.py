"""`ai_edge_litert.qualcomm_options`, all of which is refused."""

from foveal.interop.litert.errors import NPUS

QualcommBackend = NPUS.class_("QualcommBackend")
QualcommDspPerformanceMode = NPUS.class_("QualcommDspPerformanceMode")
QualcommGraphIOTensorMemType = NPUS.class_("QualcommGraphIOTensorMemType")
QualcommGraphPriority = NPUS.class_("QualcommGraphPriority")
QualcommHtpPerformanceMode = NPUS.class_("QualcommHtpPerformanceMode")
QualcommLogLevel = NPUS.class_("QualcommLogLevel")
QualcommOptimizationLevel = NPUS.class_("QualcommOptimizationLevel")
QualcommOptions = NPUS.class_("QualcommOptions")
QualcommProfiling = NPUS.class_("QualcommProfiling")
