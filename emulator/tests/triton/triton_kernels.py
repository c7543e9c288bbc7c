"""Kernels whose PTX calibrates the emulator. Triton chooses every instruction, descriptor and fragment layout."""

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def load_tile(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, R: tl.constexpr, C: tl.constexpr, T: tl.constexpr
) -> tl.tensor:
    """A tile of an R by C matrix, which is column-major if T."""
    rows, columns = rows[:, None], columns[None, :]
    offsets = columns * R + rows if T else rows * C + columns
    return tl.load(matrix + offsets, (rows < R) & (columns < C), other=0.0)


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    TA: tl.constexpr,
    TB: tl.constexpr,
) -> None:
    """Fills shared memory with cp.async or plain stores. The bytes in a tile's row decide its swizzle."""
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    columns = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), c.dtype.element_ty)
    for k in range(0, K, BK):
        ks = k + tl.arange(0, BK)
        total = tl.dot(
            load_tile(a, rows, ks, M, K, TA), load_tile(b, ks, columns, K, N, TB), total, out_dtype=total.dtype
        )
    tl.store(c + rows[:, None] * N + columns[None, :], total, (rows[:, None] < M) & (columns[None, :] < N))


@triton.jit
def tma_gemm(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    K: tl.constexpr,
    BK: tl.constexpr,
    TA: tl.constexpr,
    TB: tl.constexpr,
) -> None:
    """Loads through a ring of TMA stages, and stores with TMA. Tiles reach past every edge."""
    row = tl.program_id(0) * c.block_shape[0]
    column = tl.program_id(1) * c.block_shape[1]
    total = tl.zeros(c.block_shape, c.dtype)
    for k in range(0, K, BK):
        left = a.load([k, row]).T if TA else a.load([row, k])
        right = b.load([column, k]).T if TB else b.load([k, column])
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    c.store([row, column], total)


@triton.jit
def tma_window(source: tl.tensor_descriptor, target: tl.tensor, START: tl.constexpr, SIZE: tl.constexpr) -> None:
    """Writes out the box at START with plain stores, so that a wrong swizzle cannot cancel out."""
    tl.store(target + tl.arange(0, SIZE), source.load(START).reshape(SIZE))


@triton.jit
def tma_paste(source: tl.tensor, target: tl.tensor_descriptor, START: tl.constexpr, SIZE: tl.constexpr) -> None:
    """Stores a box at START that it read with plain loads."""
    target.store(START, tl.load(source + tl.arange(0, SIZE)).reshape(target.block_shape))


@triton.jit
def attention(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    KEYS: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    """softmax(q k^T SCALE) v for [head, position, feature] arrays. The weights stay in registers as wgmma's A."""
    BQ: tl.constexpr = q.block_shape[1]
    BK: tl.constexpr = k.block_shape[1]
    D: tl.constexpr = q.block_shape[2]
    head, first = tl.program_id(1), tl.program_id(0) * BQ
    queries = q.load([head, first, 0]).reshape(BQ, D)
    peak = tl.full((BQ,), float("-inf"), tl.float32)
    mass = tl.zeros((BQ,), tl.float32)
    total = tl.zeros((BQ, D), tl.float32)
    for key in range(0, KEYS, BK):
        scores = tl.dot(queries, k.load([head, key, 0]).reshape(BK, D).T) * SCALE
        scores = tl.where(key + tl.arange(0, BK)[None, :] < KEYS, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        peak, mass = higher, mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(v.dtype), v.load([head, key, 0]).reshape(BK, D), total * decay[:, None])
    out.store([head, first, 0], (total / mass[:, None]).to(out.dtype).reshape(1, BQ, D))


@gluon.jit
def produce(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    ring: gl.tuple,
    K: gl.constexpr,
    BK: gl.constexpr,
    BM: gl.constexpr,
    BN: gl.constexpr,
    TA: gl.constexpr,
    TB: gl.constexpr,
) -> None:
    lefts, rights, full, empty = ring
    STAGES: gl.constexpr = lefts.shape[0]
    row, column = gl.program_id(0) * BM, gl.program_id(1) * BN
    for step in range((K + BK - 1) // BK):
        stage, k = step % STAGES, step * BK
        mbarrier.wait(empty.index(stage), (step // STAGES & 1) ^ 1)
        mbarrier.expect(full.index(stage), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [k, row] if TA else [row, k], full.index(stage), lefts.index(stage))
        tma.async_load(b, [column, k] if TB else [k, column], full.index(stage), rights.index(stage))


@gluon.jit
def consume(
    c: tma.tensor_descriptor,
    ring: gl.tuple,
    K: gl.constexpr,
    BK: gl.constexpr,
    TA: gl.constexpr,
    TB: gl.constexpr,
    RS: gl.constexpr,
) -> None:
    lefts, rights, full, empty = ring
    STAGES: gl.constexpr = lefts.shape[0]
    BM: gl.constexpr = c.block_shape[0]
    BN: gl.constexpr = c.block_shape[1]
    BITS: gl.constexpr = lefts.dtype.primitive_bitwidth
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BN, 256 // BITS])
    total = hopper.warpgroup_mma_init(gl.zeros((BM, BN), c.dtype, layout))
    for step in range((K + BK - 1) // BK):
        stage = step % STAGES
        mbarrier.wait(full.index(stage), step // STAGES & 1)
        left = lefts.index(stage).permute((1, 0)) if TA else lefts.index(stage)
        right = rights.index(stage).permute((1, 0)) if TB else rights.index(stage)
        if RS:
            left = left.load(gl.DotOperandLayout(0, layout, 32 // BITS))
            # TMA will overwrite what these plain loads read.
            hopper.fence_async_shared()
        total = hopper.warpgroup_mma(left, right, total, use_acc=step > 0, is_async=True)
        # A product from shared memory stays in flight while the stage before it is handed back.
        total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(0 if RS else 1, (total,)))
        mbarrier.arrive(empty.index((step + STAGES - 1) % STAGES), pred=step > 0)
    tile = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout, hopper.warpgroup_mma_wait(0, (total,)))
    hopper.fence_async_shared()
    tma.async_store(c, [gl.program_id(0) * BM, gl.program_id(1) * BN], tile)
    tma.store_wait(0)


@gluon.jit
def specialized_gemm(
    a: tma.tensor_descriptor,
    b: tma.tensor_descriptor,
    c: tma.tensor_descriptor,
    K: gl.constexpr,
    BM: gl.constexpr,
    BN: gl.constexpr,
    BK: gl.constexpr,
    TA: gl.constexpr,
    TB: gl.constexpr,
    RS: gl.constexpr,
) -> None:
    """One warp loads while the others multiply. Gluon, Triton's lower level, lets the caller choose each swizzle.

    A comes from registers if RS.
    """
    STAGES: gl.constexpr = 3
    lefts = gl.allocate_shared_memory(a.dtype, [STAGES] + a.block_shape, a.layout)
    rights = gl.allocate_shared_memory(b.dtype, [STAGES] + b.block_shape, b.layout)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=1)
    ring = (lefts, rights, full, empty)
    gl.warp_specialize(
        [(consume, (c, ring, K, BK, TA, TB, RS)), (produce, (a, b, ring, K, BK, BM, BN, TA, TB))], [1], [24]
    )


@gluon.jit
def core_matrix_product(
    a: gl.tensor, b: gl.tensor, c: gl.tensor, M: gl.constexpr, K: gl.constexpr, LAYOUT: gl.constexpr
) -> None:
    """a b^T for two M by K matrices, which lie in shared memory as LAYOUT says."""
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, M, 16])
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))[:, None]
    offsets = rows * K + gl.arange(0, K, gl.SliceLayout(0, layout))[None, :]
    left = gl.allocate_shared_memory(a.dtype.element_ty, [M, K], LAYOUT, gl.load(a + offsets))
    right = gl.allocate_shared_memory(b.dtype.element_ty, [M, K], LAYOUT, gl.load(b + offsets))
    hopper.fence_async_shared()
    total = hopper.warpgroup_mma(left, right.permute((1, 0)), gl.zeros((M, M), gl.float32, layout))
    gl.store(c + rows * M + gl.arange(0, M, gl.SliceLayout(0, layout))[None, :], total)
