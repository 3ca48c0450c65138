"""A large GPU's capabilities, with its instructions restated in plain OpenCL C for any device."""

from foveal.backends.opencl.dialect.codegen import _OpenClEmitter
from foveal.backends.opencl.dialect.instructions import MATRIX_PRODUCTS, Instruction
from foveal.core.dtypes import FLOAT16, INT8
from foveal.ir.intrinsics import DOT_S8_S8

LARGE_GPU = {
    "lanes": 4,
    "load_bytes": 16,
    "group_size": 128,
    "units": 120,
    "busy_items": 60_000,
    "has_local_memory": True,
    "local_bytes": 48 * 1024,
}

_BYTES = "convert_int4(as_char4(a)) * convert_int4(as_char4(b))"
_SUM_OF_BYTES = f"int4 p = {_BYTES}; return c + p.x + p.y + p.z + p.w;"
_SUM_OF_HALVES = "return c + dot(vload_half2(0, (half*)&a), vload_half2(0, (half*)&b));"

DOT = Instruction(
    DOT_S8_S8.name, "", f"int {DOT_S8_S8.name}(int a, int b, int c) {{ {_SUM_OF_BYTES} }}"
)


def _matrix_product(dtype, total, sum_of_words):
    """Follows the fragment layouts that the PTX manual gives for m16n8k16 and m16n8k32."""
    name = MATRIX_PRODUCTS[dtype].name
    definition = f"""
    {total} {name}_words(int a, int b, {total} c) {{ {sum_of_words} }}
    {total}4 {name}_shared(int4 a, int2 b, {total}4 c, local int8* exchange) {{
      int id = get_local_id(0), first = id / 32 * 32, g = id % 32 / 4, t = id % 4;
      exchange[id] = (int8)(a, b, 0, 0);
      barrier(CLK_LOCAL_MEM_FENCE);
      for (int k = 0; k < 4; ++k) {{
        int8 r = exchange[first + 4 * g + k];
        int8 even = exchange[first + 8 * t + k], odd = exchange[first + 8 * t + 4 + k];
        c.x = {name}_words(r.s0, even.s4, {name}_words(r.s2, even.s5, c.x));
        c.y = {name}_words(r.s0, odd.s4, {name}_words(r.s2, odd.s5, c.y));
        c.z = {name}_words(r.s1, even.s4, {name}_words(r.s3, even.s5, c.z));
        c.w = {name}_words(r.s1, odd.s4, {name}_words(r.s3, odd.s5, c.w));
      }}
      barrier(CLK_LOCAL_MEM_FENCE);
      return c;
    }}
    #define {name}(a, b, c) {name}_shared(a, b, c, exchange)
    """
    return Instruction(name, "", definition)


MATRICES = {
    FLOAT16: _matrix_product(FLOAT16, "float", _SUM_OF_HALVES),
    INT8: _matrix_product(INT8, "int", _SUM_OF_BYTES),
}
EXCHANGE = "local int8 exchange[256];"


def give_kernels_an_exchange(monkeypatch):
    """Only a kernel can declare the memory through which a subgroup exchanges its operands."""
    body_lines = _OpenClEmitter.body_lines
    monkeypatch.setattr(_OpenClEmitter, "body_lines", lambda self: [EXCHANGE, *body_lines(self)])
