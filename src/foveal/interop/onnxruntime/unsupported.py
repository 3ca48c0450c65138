"""The names of ONNX Runtime that Foveal has nothing for. Each raises when it is used."""

from foveal.interop.onnxruntime import errors
from foveal.interop.refusals import MissingFeature

ADAPTERS = MissingFeature(errors.NotImplemented, "Foveal applies no LoRA adapters")
ASSIGNMENT = MissingFeature(
    errors.NotImplemented, "session.model.explain() tells where each node runs"
)
CONTEXTS = MissingFeature(
    errors.NotImplemented, "Foveal caches compiled models itself, or saves programs"
)
LIBRARIES = MissingFeature(
    errors.NotImplemented, "Foveal loads no libraries built for ONNX Runtime"
)
NATIVE_VALUES = MissingFeature(errors.NotImplemented, "use run, run_with_ort_values or io_binding")
PACKAGES = MissingFeature(errors.NotImplemented, "Foveal opens ONNX files, not packages of them")
SPARSE = MissingFeature(errors.NotImplemented, "Foveal takes and gives only dense tensors")
STREAMS = MissingFeature(errors.NotImplemented, "every value is in the host's memory")

AdapterFormat = ADAPTERS.class_("AdapterFormat")
LoraAdapter = ADAPTERS.class_("LoraAdapter")
OrtEpAssignedNode = ASSIGNMENT.class_("OrtEpAssignedNode")
OrtEpAssignedSubgraph = ASSIGNMENT.class_("OrtEpAssignedSubgraph")
ModelCompiler = CONTEXTS.class_("ModelCompiler")
OrtEpContextData = CONTEXTS.class_("OrtEpContextData")
OrtEpContextDataBuffer = CONTEXTS.class_("OrtEpContextDataBuffer")
OrtExternalInitializerInfo = CONTEXTS.class_("OrtExternalInitializerInfo")
register_execution_provider_library = LIBRARIES.function("register_execution_provider_library")
unregister_execution_provider_library = LIBRARIES.function("unregister_execution_provider_library")
SessionIOBinding = NATIVE_VALUES.class_("SessionIOBinding")
ModelPackage = PACKAGES.class_("ModelPackage")
ModelPackageComponentContext = PACKAGES.class_("ModelPackageComponentContext")
ModelPackageContext = PACKAGES.class_("ModelPackageContext")
ModelPackageOptions = PACKAGES.class_("ModelPackageOptions")
SparseTensor = SPARSE.class_("SparseTensor")
OrtSyncStream = STREAMS.class_("OrtSyncStream")

__all__ = [
    "AdapterFormat",
    "LoraAdapter",
    "ModelCompiler",
    "ModelPackage",
    "ModelPackageComponentContext",
    "ModelPackageContext",
    "ModelPackageOptions",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpContextData",
    "OrtEpContextDataBuffer",
    "OrtExternalInitializerInfo",
    "OrtSyncStream",
    "SessionIOBinding",
    "SparseTensor",
    "register_execution_provider_library",
    "unregister_execution_provider_library",
]
