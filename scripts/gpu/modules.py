"""Writes the HLO of the check's own cases. Packing uses it too, so it needs no NumPy."""

COMBINERS = "".join(
    f"{name} {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] {name}(a, b)\n}}\n"
    for name in ("add", "maximum")
)
HOPPER = "--xla_gpu_experimental_enable_hopper_kernels"
ATTENTION_SCALE = 0.125
# The rows, the columns and the depth of the product in chain().
CHAIN_SIZES = 256, 192, 128
# The programs that are linked with chain() when packing, and the options of each.
LINKED = {"default": ["--arch=sm_75,sm_80,sm_90a"], "hopper": ["--arch=sm_90a", HOPPER]}


def module(*lines: str) -> str:
    """The last line is the result."""
    *body, root = lines
    return f"HloModule m\n{COMBINERS}ENTRY main {{\n" + "".join(f" {line}\n" for line in body) + f" ROOT {root}\n}}\n"


def shape(kind: str, *dims: int) -> str:
    return f"{kind}[{','.join(map(str, dims))}]"


def product(kind: str, result: str, sizes: dict[str, int], lhs: str = "mk", rhs: str = "kn") -> str:
    """lhs and rhs name the dimensions of each operand. They may begin with b, a batch."""
    batch = "b" * ("b" in lhs)
    dimensions = f"lhs_contracting_dims={{{lhs.index('k')}}}, rhs_contracting_dims={{{rhs.index('k')}}}"
    dimensions += ", lhs_batch_dims={0}, rhs_batch_dims={0}" * len(batch)
    return module(
        f"x = {shape(kind, *map(sizes.__getitem__, lhs))} parameter(0)",
        f"y = {shape(kind, *map(sizes.__getitem__, rhs))} parameter(1)",
        f"z = {shape(result, *map(sizes.__getitem__, batch + 'mn'))} dot(x, y), {dimensions}",
    )


def convolution(kind: str, result: str, side: int, channels: int) -> str:
    return module(
        f"x = {shape(kind, 2, side, side, channels)} parameter(0)",
        f"w = {shape(kind, 3, 3, channels, channels)} parameter(1)",
        f"y = {shape(result, 2, side, side, channels)} convolution(x, w), window={{size=3x3 pad=1_1x1_1}}, "
        "dim_labels=b01f_01io->b01f",
    )


def attention(kind: str, sizes: tuple[int, int, int, int], is_causal: bool, with_gradient: bool) -> str:
    """As JAX traces softmax(q k^T scale) v, and its gradient. The sizes are the heads, queries, keys and features."""
    heads, queries, keys, features = sizes
    rows, scores = shape("f32", heads, queries), shape("f32", heads, queries, keys)
    q, k, narrow = (shape(kind, heads, *dims) for dims in ((queries, features), (keys, features), (queries, keys)))

    def dot(lhs: str, lhs_dim: int, rhs: str, rhs_dim: int) -> str:
        dimensions = f"lhs_contracting_dims={{{lhs_dim}}}, rhs_contracting_dims={{{rhs_dim}}}"
        return f"dot({lhs}, {rhs}), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, {dimensions}"

    def masked(name: str, other: str) -> str:
        return f"select(is_seen, {name}, {other})" if is_causal else f"copy({name})"

    lines = [
        f"q = {q} parameter(0)",
        f"k = {k} parameter(1)",
        f"v = {k} parameter(2)",
        "least = f32[] constant(-inf)",
    ]
    for name, value in (("zero", 0), ("scale", ATTENTION_SCALE), ("hidden", -1e30)):
        lines += [f"{name} = f32[] constant({value})", f"{name}s = {scores} broadcast({name}), dimensions={{}}"]
    lines += [
        f"query = {shape('s32', heads, queries, keys)} iota(), iota_dimension=1",
        f"key = {shape('s32', heads, queries, keys)} iota(), iota_dimension=2",
        f"is_seen = {shape('pred', heads, queries, keys)} compare(query, key), direction=GE",
        f"products = {scores} {dot('q', 2, 'k', 2)}",
        f"scaled = {scores} multiply(products, scales)",
        f"s = {scores} {masked('scaled', 'hiddens')}",
        f"most = {rows} reduce(s, least), dimensions={{2}}, to_apply=maximum",
        f"mosts = {scores} broadcast(most), dimensions={{0,1}}",
        f"shifted = {scores} subtract(s, mosts)",
        f"e = {scores} exponential(shifted)",
        f"sum = {rows} reduce(e, zero), dimensions={{2}}, to_apply=add",
        f"sums = {scores} broadcast(sum), dimensions={{0,1}}",
        f"p = {scores} divide(e, sums)",
        f"weights = {narrow} convert(p)",
        f"o = {q} {dot('weights', 2, 'v', 1)}",
    ]
    if with_gradient:
        wide_q, wide_k = (shape("f32", heads, count, features) for count in (queries, keys))
        lines += [
            f"do = {q} parameter(3)",
            f"dweights = {narrow} {dot('do', 2, 'v', 2)}",
            f"dp = {scores} convert(dweights)",
            f"terms = {scores} multiply(p, dp)",
            f"negated = {scores} negate(terms)",
            f"total = {rows} reduce(negated, zero), dimensions={{2}}, to_apply=add",
            f"totals = {scores} broadcast(total), dimensions={{0,1}}",
            f"shares = {scores} multiply(p, totals)",
            f"ds = {scores} add(terms, shares)",
            f"dscaled = {scores} {masked('ds', 'zeros')}",
            f"dproducts = {scores} multiply(dscaled, scales)",
            f"wide_q = {wide_q} convert(q)",
            f"wide_k = {wide_k} convert(k)",
            f"wide_dq = {wide_q} {dot('dproducts', 2, 'wide_k', 1)}",
            f"wide_dk = {wide_k} {dot('dproducts', 1, 'wide_q', 1)}",
            f"dq = {q} convert(wide_dq)",
            f"dk = {k} convert(wide_dk)",
            f"dv = {k} {dot('weights', 1, 'do', 1)}",
            f"all = ({q}, {q}, {k}, {k}) tuple(o, dq, dk, dv)",
        ]
    return module(*lines)


def chain() -> str:
    """A product, and kernels that each read what other blocks of the one before wrote."""
    m, n, k = CHAIN_SIZES
    matrix = shape("f32", m, n)
    return module(
        f"x = {shape('bf16', m, k)} parameter(0)",
        f"w = {shape('bf16', k, n)} parameter(1)",
        f"h = {matrix} dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
        "zero = f32[] constant(0)",
        f"columns = f32[{n}] reduce(h, zero), dimensions={{0}}, to_apply=add",
        f"weights = f32[{n}] constant({{{', '.join(str(column % 3 - 1) for column in range(n))}}})",
        f"weighted = f32[{n}] multiply(columns, weights)",
        f"spread = {matrix} broadcast(weighted), dimensions={{1}}",
        f"turned = {matrix} reverse(h), dimensions={{0,1}}",
        f"y = {matrix} add(turned, spread)",
    )


def fibonacci(elements: int, trips: int) -> str:
    """A loop that makes (y, reverse(x) + reverse(y)) of (x, y), so that a launch which starts too early shows."""
    array = shape("s32", elements)
    state = f"(s32[], {array}, {array})"
    return f"""HloModule m
is_early {{
 state = {state} parameter(0)
 i = s32[] get-tuple-element(state), index=0
 limit = s32[] constant({trips})
 ROOT early = pred[] compare(i, limit), direction=LT
}}
step {{
 state = {state} parameter(0)
 i = s32[] get-tuple-element(state), index=0
 x = {array} get-tuple-element(state), index=1
 y = {array} get-tuple-element(state), index=2
 one = s32[] constant(1)
 next_i = s32[] add(i, one)
 sum = {array} add(x, y)
 turned = {array} reverse(sum), dimensions={{0}}
 ROOT next = {state} tuple(next_i, y, turned)
}}
ENTRY main {{
 zero = s32[] constant(0)
 x = {array} parameter(0)
 first = {state} tuple(zero, x, x)
 last = {state} while(first), condition=is_early, body=step
 ROOT y = {array} get-tuple-element(last), index=2
}}
"""
