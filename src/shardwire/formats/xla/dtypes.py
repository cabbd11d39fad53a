"""The numbers of `PrimitiveType`."""

from shardwire.sharding.dtypes import ElementTypes

XLA_TYPES = ElementTypes(
    {
        1: "bool",
        2: "int8",
        3: "int16",
        4: "int32",
        5: "int64",
        6: "uint8",
        7: "uint16",
        8: "uint32",
        9: "uint64",
        10: "float16",
        11: "float32",
        12: "float64",
        14: "opaque",
        15: "complex64",
        16: "bfloat16",
        17: "token",
        18: "complex128",
        19: "float8_e5m2",
        20: "float8_e4m3fn",
        21: "int4",
        22: "uint4",
        23: "float8_e4m3b11fnuz",
        24: "float8_e5m2fnuz",
        25: "float8_e4m3fnuz",
        26: "int2",
        27: "uint2",
        28: "float8_e4m3",
        29: "float8_e3m4",
        30: "int1",
        31: "uint1",
        32: "float4_e2m1fn",
        33: "float8_e8m0fnu",
        35: "float6_e3m2fn",
        36: "float6_e2m3fn",
        37: "float8_e5m3fnu",
    }
)
