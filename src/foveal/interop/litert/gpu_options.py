"""`ai_edge_litert.gpu_options`."""

from dataclasses import dataclass


@dataclass
class GpuOptions:
    """The settings of a `CompiledModel` on a GPU. None has an effect.

    Only `infinite_float_capping` would change a result, and it is refused.
    """

    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False
