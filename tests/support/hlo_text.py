"""Small modules as text."""

QUARTERS = "sharding={devices=[4,1]<=[4]}"


def module_text(heading, *lines, entry="main", before=""):
    return f"HloModule {heading}\n\n{before}ENTRY {entry} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def lowered(name="jit_f", rows=16):
    shape = f"f32[{rows},8]{{1,0}}"
    return module_text(
        f"{name}, num_partitions=4", f"w = {shape} parameter(0), {QUARTERS}", f"ROOT y = {shape} negate(w)"
    )


def compiled(*lines, before=""):
    return module_text("jit_f, is_scheduled=true, num_partitions=4", *lines, entry="main_spmd", before=before)


def quarter():
    """What `lowered` compiles to, since JAX 0.12: local shapes, and no shardings."""
    return compiled("w = f32[4,8]{1,0} parameter(0)", "ROOT y = f32[4,8]{1,0} negate(w)")
