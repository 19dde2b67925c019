"""Sketches in the forms that people and language models write, each with its result in plain NumPy."""

import re
import textwrap
from dataclasses import dataclass, field

import numpy as np

from tests.language.library import Entry, softmax


@dataclass(frozen=True)
class Case(Entry):
    source: str = ""
    also: dict[str, int] = field(default_factory=dict)  # other constants that must give the same result


def sketch(tensors, body):
    """Wraps a body in a header. Every capital letter that stands alone in a dimension is a symbol."""
    symbols = sorted(set(re.findall(r"\b[A-Z]\b", " ".join(re.findall(r"\[.*?\]", tensors)))))
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "  ")
    return f"sketch example {{\n  symbols: {', '.join(symbols)};\n  tensors: {tensors};\n{body}\n}}\n"


CATALOGUE = {}

VECTOR = "X[N]: f32; Y[N]: f32", {"N": 75}
TO_SCALAR = "X[N]: f32; Y: f32", {"N": 75}
MATRIX = "X[M, N]: f32; Y[M, N]: f32", {"M": 11, "N": 37}
TO_ROWS = "X[M, N]: f32; Y[M]: f32", {"M": 11, "N": 37}
PRODUCT = "A[M, K]: f16; B[K, N]: f16; C[M, N]: f32", {"M": 37, "N": 41, "K": 70}


def case(name, header, formula, body, **also):
    tensors, shape = header
    output = re.findall(r"(\w+)(?:\[[^]]*\])?:", tensors)[-1]

    def by_name(**inputs):
        result = formula(*inputs.values())
        return result if isinstance(result, dict) else {output: np.asarray(result)}

    CATALOGUE[name] = Case(shape, by_name, sketch(tensors, body), also)


# Control flow and scalars

case(
    "swizzled_grid",
    PRODUCT,
    np.matmul,
    """
    constexpr: TM=8, TN=16, TK=32, GROUP=3, CORES=4
    down = ceil(M, TM); across = ceil(N, TN)
    FLIP = 0 if M > N else 1
    @llm_hint("parallel", "coreidx")
    for core in range(CORES):
      for t in range(core, down * across, CORES):
        r, c = swizzle2d(t // across, t % across, down, across, GROUP, direction=FLIP)
        r0 = r * TM; r1 = min(r0 + TM, M)
        c0 = c * TN; c1 = min(c0 + TN, N)
        acc = alloc([TM, TN], llm_hint=["fastest", "init_zero", "f32"])
        a = alloc([TM, TK], hint="l1"); b = alloc([TK, TN], hint="l1")
        for k in range(0, K, TK):
          load(A[r0:r1,
                 k:min(k + TK, K)] -> a)
          load(B[k:k+TK, c0:c1] -> b)
          gemm(a, b, acc)
        store(acc -> C[r0:r1, c0:c1])
    """,
    TM=16,
    GROUP=2,
    CORES=3,
)

_TWO_BUFFERS = """
    TM, TN, TK = 16, 16, 16
    for i in range(0, M, TM):
      for j in range(0, N, TN):
        acc = alloc([TM, TN], init_zero)
        a0 = alloc([TM, TK]); a1 = alloc([TM, TK]); b = alloc([TK, TN])
        load(A[i:i+TM, 0:TK] -> a0)
        {before}
        for k in range(0, K, TK):
          load(B[k:k+TK, j:j+TN] -> b)
          {inside}
        store(acc -> C[i:i+TM, j:j+TN])
    """
case(
    "double_buffer_by_parity",
    PRODUCT,
    np.matmul,
    _TWO_BUFFERS.format(
        before="",
        inside="""
          if (k / TK) % 2 == 0:
            if k + TK < K:
              load(A[i:i+TM, k+TK:k+2*TK] -> a1)
            gemm(a0, b, acc)
          else:
            if k + TK < K:
              load(A[i:i+TM, k+TK:k+2*TK] -> a0)
            gemm(a1, b, acc)""",
    ),
    TK=32,
)
case(
    "double_buffer_by_alias",
    PRODUCT,
    np.matmul,
    _TWO_BUFFERS.format(
        before="",
        inside="""
          if (k // TK) % 2 == 0:
            cur = a0; nxt = a1
          else:
            cur = a1; nxt = a0
          if k + TK < K:
            load(A[i:i+TM, k+TK:k+2*TK] -> nxt)
          gemm(cur, b, acc)""",
    ),
    TK=32,
)
case(
    "double_buffer_by_swap",
    PRODUCT,
    np.matmul,
    _TWO_BUFFERS.format(
        before="cur, nxt = a0, a1",
        inside="""
          load(A[i:i+TM, k+TK:k+2*TK] -> nxt)
          gemm(cur, b, acc)
          cur, nxt = nxt, cur""",
    ),
    TK=32,
)
case(
    "double_buffer_by_list",
    PRODUCT,
    np.matmul,
    _TWO_BUFFERS.format(
        before="both = [a0, a1]; p = 0",
        inside="""
          load(A[i:i+TM, k+TK:k+2*TK] -> both[1 - p])
          gemm(both[p], b, acc)
          p = 1 - p""",
    ),
    TK=32,
)
case(
    "double_buffer_in_one_tile",
    PRODUCT,
    np.matmul,
    _TWO_BUFFERS.format(
        before="both = alloc([2, TM, TK]); load(A[i:i+TM, 0:TK] -> both[0])",
        inside="""
          p = (k // TK) % 2
          if k + TK < K:
            load(A[i:i+TM, k+TK:k+2*TK] -> both[1 - p, :, :])
          gemm(both[p], b, acc)""",
    ),
    TK=32,
)

case(
    "partial_sums_then_merge",
    ("X[M, N]: f32; TMP[CORES, N]: f32; Y[N]: f32", {"M": 3, "N": 37}),
    lambda x: x.sum(0),
    """
    constexpr:
      CORES = 4
    @llm_hint("parallel", "coreidx")
    for core in range(CORES):
      part = alloc([N], hint="init_zero")
      for r in range(core, M, CORES):
        part += X[r, :]
      TMP[core, :] = part
    total = sum(TMP[:, :], axis=0)
    store(total -> Y[:])
    """,
    CORES=2,
)

case(
    "branch_on_data",
    TO_SCALAR,
    lambda x: np.where(x > 0, x, 2.0).sum(),
    """
    T = 16
    s = 0.0f
    for i in range(0, N, T):
      x = load(X[i:i+T])
      for j in range(T):
        if x[j] > 0 and not isnan(x[j]):
          s += x[j]
        elif i + j < N:
          s += 2.0f
    Y = s
    """,
    T=32,
)

case(
    "continue_and_break",
    VECTOR,
    lambda x: x * 3,
    """
    T = 16
    for t in range(100):
      if t * T >= N: break
      if t < 0:
        continue
      Y[t*T:(t+1)*T] = X[t*T:(t+1)*T] * 3
    """,
    T=8,
)

case(
    "counting_while",
    VECTOR,
    np.abs,
    """
    T = 16
    i = 0
    while i < N:
      store(abs(load(X[i:i+T])) -> Y[i:i+T])
      i += T
    """,
    T=32,
)

case(
    "first_iteration_starts_the_sum",
    TO_ROWS,
    lambda x: x.max(1),
    """
    T = 16
    for r in range(M):
      best = alloc([T])
      for c in range(0, N, T):
        x = load(X[r, c:c+T])
        if c == 0:
          copy(x, best)
        else:
          max(best, x, best)
      Y[r] = max(best)
    """,
    T=64,
)

case(
    "name_first_bound_in_a_branch",
    TO_ROWS,
    lambda x: x.sum(1),
    """
    T = 16
    for r in range(M):
      for c in range(0, N, T):
        x = load(X[r, c:c+T])
        if c == 0:
          total = x * 1.0
        else:
          total = total + x
      Y[r] = sum(total)
    """,
    T=8,
)

case(
    "two_level_tiles",
    VECTOR,
    np.tanh,
    """
    constexpr: BLOCK = 32, SUB = 8
    @llm_hint("parallel")
    @llm_hint("unroll")
    for b in range(ceil(N / BLOCK)):
      start = b * BLOCK
      end = min(start + BLOCK, N)
      for s in range(start, end, SUB):
        t = alloc([SUB])
        load(X[s:s+SUB] -> t)
        tanh(t, t)
        store(t -> Y[s:s+SUB])
    """,
    BLOCK=16,
    SUB=16,
)

# Ragged edges

case(
    "lane_wise_maximum",
    TO_ROWS,
    lambda x: (-np.abs(x) - 1).max(1),
    """
    T = 16
    for r in range(M):
      best = alloc([T], llm_hint="init_neg_inf")
      for c in range(0, N, T):
        x = -abs(load(X[r, c:c+T])) - 1
        higher = max(best, x)
        best = higher
      Y[r] = reduce_max(best)
    """,
    T=64,
)

case(
    "padding_of_a_sum_stays_out_of_a_maximum",
    ("X[M, N]: f32; Y: f32", {"M": 11, "N": 37}),
    lambda x: (-np.abs(x)).sum(0).max(),
    """
    T = 16
    best = -inf
    for c in range(0, N, T):
      total = zeros([T])
      for r in range(M):
        total -= abs(X[r, c:c+T])
      best = max(best, max(total))
    store(best -> Y)
    """,
    T=64,
)

case(
    "online_softmax_in_place",
    MATRIX,
    softmax,
    """
    R, T = 4, 4
    for r in range(0, M, R):
      m = alloc([R], llm_hint=["init_neg_inf"]); d = alloc([R], llm_hint=["init_zero"])
      x = alloc([R, T]); top = alloc([R]); new = alloc([R]); part = alloc([R]); fix = alloc([R])
      for c in range(0, N, T):
        load(X[r:r+R, c:c+T] -> x)
        reduce_max(x, axis=1, top)
        max(m, top, new)
        sub(x, new, x); exp(x, x)
        reduce_sum(x, axis=1, part)
        sub(m, new, fix); exp(fix, fix)
        mul(d, fix, d); add(d, part, d)
        m = new
      for c in range(0, N, T):
        load(X[r:r+R, c:c+T] -> x)
        store(exp(x - m) / d -> Y[r:r+R, c:c+T])
    """,
    R=1,
    T=16,
)

case(
    "old_value_keeps_its_name",
    TO_ROWS,
    lambda x: np.log(np.exp(x).sum(1)),
    """
    T = 16
    for r in range(M):
      m, d = float("-inf"), 0.0
      for c in range(0, N, T):
        x = load(X[r, c:c+T])
        old = m
        m = max(m, max(x))
        d = d * exp(old - m) + sum(exp(x - m))
      Y[r] = m + log(d)
    """,
    T=8,
)

case(
    "mean_and_variance_of_a_ragged_tile",
    TO_ROWS,
    lambda x: x.mean(1) + x.var(1),
    """
    R = 4
    for r in range(0, M, R):
      x = alloc([R, 64])
      load(X[r:r+R, 0:N] -> x)
      Y[r:r+R] = reduce_mean_upcast(x, axis=1) + reduce_var(x, axis=-1)
    """,
    R=3,
)

case(
    "several_axes_at_once",
    ("X[G, M, N]: f32; Y[M]: f32", {"G": 3, "M": 11, "N": 7}),
    lambda x: x.sum((0, 2)),
    """
    R = 4
    for r in range(ceil(M, R)):
      x = alloc([G, R, N]); y = alloc([R])
      load(X[0:G, r:r+R, 0:N] -> x)
      reduce_sum(x, axis=[0, 2], y)
      store(y -> Y[r:r+R])
    """,
    R=8,
)

# Broadcasting

case(
    "per_row_broadcast_with_equal_sizes",
    ("X[N, N]: f32; Y[N, N]: f32", {"N": 8}),
    lambda x: x - x.max(1)[:, None],
    """
    x = alloc([8, 8]); m = alloc([8])
    load(X[0:8, 0:8] -> x)
    reduce_max(x, 1, m)
    sub(x, m, x)
    store(x -> Y[0:8, 0:8])
    """,
)

case(
    "row_and_column_vectors",
    ("X[M, N]: f32; U[M]: f32; V[N]: f32; Y[M, N]: f32", MATRIX[1]),
    lambda x, u, v: x * u[:, None] + v + np.outer(u, v),
    """
    T = 8
    for i in range(0, M, T):
      for j in range(0, N, T):
        u = U[i:i+T]; v = V[j:j+T]
        Y[i:i+T, j:j+T] = X[i:i+T, j:j+T] * u + v + outer_product(u, v)
    """,
    T=4,
)

# Index vectors and masks

case(
    "triton_style",
    PRODUCT,
    np.matmul,
    """
    BM: constexpr = 16
    BN = 16; BK = 32
    for pid_m in range(tl.cdiv(M, BM)):
      for pid_n in range(tl.cdiv(N, BN)):
        rm = pid_m * BM + tl.arange(0, BM)
        rn = pid_n * BN + tl.arange(0, BN)
        rk = tl.arange(0, BK)
        acc = tl.zeros((BM, BN), dtype=tl.float32)
        for k in range(0, K, BK):
          a = tl.load(A[rm[:, None], rk[None, :]], mask=(rm[:, None] < M) & (rk[None, :] < K), other=0.0)
          b = tl.load(B[rk[:, None], rn[None, :]], mask=(rk[:, None] < K) & (rn[None, :] < N), other=0.0)
          acc += tl.dot(a, b)
          rk += BK
        tl.store(C[rm, rn], acc.to(tl.float32), mask=and(lt(rm, M)[:, None], lt(rn, N)[None, :]))
    """,
    BK=16,
    BM=32,
)

case(
    "flat_masks",
    MATRIX,
    lambda x: x + 1,
    """
    R, T = 8, 8
    for i in range(0, M, R):
      for j in range(0, N, T):
        rows = arange(i, i + R); cols = j + arange(T)
        ok = (rows < M) & (cols < N)
        x = alloc([R, T])
        load(X[rows, cols] -> x, mask=ok)
        store(x + 1 -> Y[rows, cols], mask=ok)
    """,
    R=4,
)

case(
    "triangular_mask",
    MATRIX,
    lambda x: np.tril(x) + np.triu(np.ones_like(x), 1),
    """
    T = 8
    for i in range(0, M, T):
      for j in range(0, N, T):
        rows = i + arange(T); cols = j + arange(T)
        below = rows[:, None] >= cols
        store(X[rows, cols] -> Y[rows, cols], mask=below)
        store(1.0 -> Y[rows, cols], mask=~below)
    """,
    T=16,
)

case(
    "causal_softmax",
    ("Q[S, D]: f32; K[S, D]: f32; Y[S, S]: f32", {"S": 21, "D": 9}),
    lambda q, k: softmax(np.where(np.tri(len(q)) > 0, q @ k.T, -np.inf)),
    """
    T = 8
    for i in range(0, S, T):
      s = alloc([T, 32], llm_hint="init_zero")
      k = alloc([32, D])
      load(K[0:S, :] -> k)
      gemm(Q[i:i+T, :], k, s, transpose_b=True)
      s = where((i + arange(T))[:, None] >= arange(32)[None, :], s, -inf)
      softmax(s, s)
      store(s -> Y[i:i+T, 0:S])
    """,
    T=4,
)

case(
    "stencil_with_padding",
    VECTOR,
    lambda x: np.convolve(x, [1, 1, 1], "same"),
    """
    T = 16
    for i in range(0, N, T):
      at = i + arange(T)
      left = load(X[at - 1], mask=at >= 1, other=0.0)
      right = load(X[at + 1], mask=at + 1 < N, other=0.0)
      store(left + X[at] + right -> Y[at], mask=at < N)
    """,
    T=25,
)

case(
    "embedding",
    ("Table[V, D]: f16; Ids[N]: int32; Y[N, D]: f16", {"V": 13, "D": 20, "N": 19}),
    lambda t, i: t[i],
    """
    T = 8
    for i in range(0, N, T):
      ids = load(Ids[i:i+T])
      store(load(Table[ids, :]) -> Y[i:i+T, :])
    """,
    T=4,
)

case(
    "cross_entropy",
    ("X[M, N]: f32; Label[M]: i32; loss[1]: f32", MATRIX[1]),
    lambda x, label: [-np.log(softmax(x)[np.arange(len(x)), label]).mean()],
    """
    R = 4
    @llm_hint("parallel")
    for r in range(0, M, R):
      x = load(X[r:r+R, :])
      picked = gather(log_softmax(x, axis=1), cast(Label[r:r+R], int32), axis=1)
      store(neg(sum(picked)) / M -> loss[0], llm_hint=["atomic_add"])
    """,
    R=8,
)

case(
    "scatter_add",
    ("X[N, D]: f32; Ids[N]: i32; Y[V, D]: f32", {"V": 5, "D": 20, "N": 19}),
    lambda x, ids: np.eye(5)[ids].T @ x,
    """
    for i in range(N):
      row = Ids[i]
      atomic_add(Y[row, :], X[i, :])
    """,
)

case(
    "interleaved_pairs",
    ("X[M, 2 * N]: f32; Y[M, 2 * N]: f32", {"M": 5, "N": 6}),
    lambda x: x.reshape(5, 6, 2)[..., ::-1].reshape(5, 12),
    """
    R = 2
    for r in range(0, M, R):
      even = X[r:r+R, 0::2]
      x = load(X[r:r+R, :])
      y = alloc([R, 2 * N])
      y[:, 0::2] = x[:, 1::2]
      y[:, 1::2] = even
      store(y -> Y[r:r+R, :])
    """,
    R=4,
)

# Elements

case(
    "element_loop",
    VECTOR,
    lambda x: np.maximum(x, 0) * 2,
    """
    T = 32
    for i in range(0, N, T):
      x = alloc([T]); y = alloc([T])
      load(X[i:i+T] -> x)
      @llm_hint("vectorize", "simd")
      for j in range(T):
        v = max(x[j], 0.0)
        y[j] = v * 2
      store(y -> Y[i:i+T])
    """,
    T=25,
)

case(
    "elements_of_tensors",
    VECTOR,
    np.exp,
    """
    T = 32
    for i in range(ceil(N, T)):
      for j in range(T):
        at = i * T + j
        if at < N:
          Y[at] = exp(X[at])
    """,
    T=25,
)

case(
    "transpose_by_elements",
    ("X[M, N]: f16; Y[N, M]: f16", MATRIX[1]),
    np.transpose,
    """
    R, T = 8, 16
    for i in range(0, M, R):
      for j in range(0, N, T):
        t = alloc([R, T]); u = alloc([T, R])
        load(X[i:i+R, j:j+T] -> t)
        for a in range(T):
          for b in range(R):
            u[a, b] = t[b, a]
        store(u -> Y[j:j+T, i:i+R])
    """,
    R=4,
)

case(
    "sum_by_elements",
    TO_ROWS,
    lambda x: (x * x).sum(1),
    """
    T = 16
    for r in range(M):
      s = 0
      for c in range(0, N, T):
        x = load(X[r, c:c+T])
        for j in range(T):
          s += x[j] * x[j]
      Y[r] = s
    """,
    T=8,
)

case(
    "row_by_row",
    MATRIX,
    softmax,
    """
    R = 4
    for i in range(0, M, R):
      x = alloc([R, N]); y = alloc([R, N]); top = alloc([R])
      load(X[i:i+R, :] -> x)
      for r in range(R):
        reduce_max(x[r, :], axis=0, top[r])
        e = exp(x[r] - top[r])
        y[r, :] = e / sum(e)
      store(y -> Y[i:i+R, :])
    """,
    R=3,
)

case(
    "running_sum",
    MATRIX,
    lambda x: x.cumsum(1),
    """
    T = 16
    for r in range(M):
      carry = 0.0
      for c in range(0, N, T):
        x = load(X[r, c:c+T])
        Y[r, c:c+T] = local_cumsum(x) + carry
        carry += sum(x)
    """,
    T=8,
)

# Types, ranks and other operations

case(
    "transposed_operand",
    ("A[K, M]: f16; B[N, K]: f16; C[M, N]: f16", PRODUCT[1]),
    lambda a, b: a.T @ b.T,
    """
    T = 16
    for i in range(0, M, T):
      for j in range(0, N, T):
        c = zeros([T, T]); at = alloc([T, T])
        for k in range(0, K, T):
          transpose(A[k:k+T, i:i+T], at)
          c = c + at @ B[j:j+T, k:k+T].T
        store(c -> C[i:i+T, j:j+T])
    """,
    T=32,
)

case(
    "batch_in_the_tile",
    ("A[G, M, K]: f32; B[G, K, N]: f32; C[G, M, N]: f32", {"G": 5, "M": 6, "N": 7, "K": 9}),
    np.matmul,
    """
    T = 2
    for g in range(0, G, T):
      C[g:g+T] = matmul(A[g:g+T], B[g:g+T, ...])
    """,
    T=4,
)

case(
    "dot_product",
    ("X[N]: f16; W[N]: f16; Y[1]: f32", {"N": 75}),
    lambda x, w: [x @ w],
    """
    T = 32
    total = alloc([1], llm_hint="init_zero"); part = alloc([1])
    for i in range(0, N, T):
      dot(X[i:i+T], W[i:i+T], part)
      add(total, part, total)
    store(total -> Y[0:1])
    """,
    T=16,
)

case(
    "convolution",
    ("X[C, H, W]: f32; F[O, C, 3, 3]: f32; Y[O, H, W]: f32", {"C": 3, "H": 5, "W": 21, "O": 4}),
    lambda x, f: np.einsum(
        "chwij,ocij->ohw",
        np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)),
        f,
    ),
    """
    T = 8
    for h in range(H):
      for w in range(0, W, T):
        acc = zeros([O, T])
        for i in range(3):
          for j in range(3):
            x = load(X[:, h+i-1, w+j-1:w+j-1+T])
            gemm(F[:, :, i, j], x, acc)
        store(acc -> Y[:, h, w:w+T])
    """,
    T=16,
)

case(
    "group_norm",
    ("X[M, N]: f32; Y[M, N]: f32", {"M": 5, "N": 24}),
    lambda x: (lambda g: (g - g.mean(2, keepdims=True)).reshape(5, 24))(x.reshape(5, 3, 8)),
    """
    constexpr: R = 2, G = 3, W = N // G
    for r in range(0, M, R):
      x = reshape(X[r:r+R, :], [R, G, W])
      centred = x - sum(x, axis=2, keepdims=True) / W
      Y[r:r+R, :] = centred.reshape(R, N)
    """,
    R=4,
)

case(
    "quantise",
    ("X[N]: f32; Y[N]: int8", {"N": 75}),
    lambda x: np.clip(np.round(x * 64), -128, 127),
    """
    T = 32
    for i in range(0, N, T):
      q = alloc([T])
      cast(clamp(round(X[i:i+T] * 64), -128, 127), i8 -> q)
      store(q -> Y[i:i+T])
    """,
    T=16,
)

case(
    "integer_tile_turns_float",
    ("X[N]: i8; Y[N]: f16", {"N": 75}),
    lambda x: x * 0.5,
    """
    T = 32
    for i in range(0, N, T):
      t = alloc([T])
      load(X[i:i+T] -> t)
      mul(t, 0.5, t)
      store(t -> Y[i:i+T])
    """,
    T=16,
)

case(
    "integer_arithmetic",
    ("X[N]: i16; Y[N]: i32", {"N": 75}),
    lambda x: (x // 7 + x % 5 + (x >> 2)) ^ (x & 15),
    """
    T = 32
    for i in range(0, N, T):
      x = X[i:i+T]
      Y[i:i+T] = (x // 7 + x % 5 + (x >> 2)) ^ (x & 15)
    """,
    T=16,
)

case(
    "argmax",
    ("X[M, N]: f32; Y[M]: i32", MATRIX[1]),
    lambda x: x.argmax(1),
    """
    R = 4
    for r in range(0, M, R):
      best = alloc([R])
      reduce_argmax(X[r:r+R, :], axis=1, best)
      store(best -> Y[r:r+R])
    """,
    R=8,
)

case(
    "in_place",
    ("X[N]: f32", {"N": 75}),
    lambda x: x * 2,
    """
    T = 32
    @llm_hint("parallel")
    for i in range(0, N, T):
      X[i:i+T] *= 2
    """,
    T=16,
)

case(
    "names_that_clash",
    ("input[N]: f32; scale: f32; output[N]: f32", {"N": 75}),
    lambda x, s: (x - x.max()) * s,
    """
    max = max(input)
    sum = input - max
    output[:] = sum * scale
    """,
)

case(
    "positive_inputs",
    VECTOR,
    lambda x: np.log(x) + np.sqrt(x),
    """
    Y[:] = log(X) + X ** 0.5
    """,
)

# Whole kernels, in mixed styles

case(
    "grouped_grid_with_sized_tiles",
    ("A[M, K]: f16; B[K, N]: f16; C[M, N]: f16", PRODUCT[1]),
    np.matmul,
    """
    constexpr: BLOCK_M=16, BLOCK_N=16, BLOCK_K=32, GROUP_SIZE=4, num_cores=20
    NUM_BLOCKS_M = ceil(M, BLOCK_M)
    NUM_BLOCKS_N = ceil(N, BLOCK_N)
    @llm_hint("parallel", "coreidx")
    for core_idx in range(num_cores):
      for block_idx in range(core_idx, NUM_BLOCKS_M*NUM_BLOCKS_N, num_cores):
        gid = block_idx // (GROUP_SIZE * NUM_BLOCKS_N)
        first = gid * GROUP_SIZE
        size = min(NUM_BLOCKS_M - first, GROUP_SIZE)
        pm = first + (block_idx % (GROUP_SIZE * NUM_BLOCKS_N)) % size
        pn = (block_idx % (GROUP_SIZE * NUM_BLOCKS_N)) // size
        m0 = pm * BLOCK_M; n0 = pn * BLOCK_N
        m_size = min(BLOCK_M, M - m0)
        n_size = min(BLOCK_N, N - n0)
        c = alloc([m_size, n_size], llm_hint=["accumulator", "init_zero"])
        for k in range(0, K, BLOCK_K):
          k_size = min(BLOCK_K, K - k)
          a = alloc([m_size, k_size]); b = alloc([k_size, n_size])
          load(A[m0:m0+m_size, k:k+k_size] -> a)
          load(B[k:k+k_size, n0:n0+n_size] -> b)
          gemm(a, b, dst=c)
        o = alloc([BLOCK_M, BLOCK_N], llm_hint="output_buffer")
        cast(c, f16 -> o)
        store(o[0:m_size, 0:n_size] -> C[m0:m0+m_size, n0:n0+n_size])
    """,
    BLOCK_M=64,
    GROUP_SIZE=2,
    num_cores=3,
)

case(
    "rows_per_core",
    MATRIX,
    softmax,
    """
    constexpr: CORES=4
    per = ceil(M, CORES)
    @llm_hint("parallel", "coreidx")
    for core in range(CORES):
      for r in range(core*per, min((core+1)*per, M)):
        x = alloc([1, N]); m = alloc([1,1]); s = alloc([1])
        load(X[r:r+1, 0:N] -> x)
        reduce_max(x, axis=1, m)
        sub(x, m, x); exp(x, x); reduce_sum(x, axis=1, dst=s); div(x, s, x)
        store(x -> Y[r, 0:N])
    """,
    CORES=3,
)

case(
    "statistics_as_columns",
    MATRIX,
    lambda x: x - x.mean(1, keepdims=True),
    """
    constexpr: R=4, T=16
    for r in range(0, M, R):
      s = alloc([R, 1], llm_hint="init_zero"); p = alloc([R, 1])
      for c in range(0, N, T):
        x = alloc([R, T])
        load(X[r:r+R, c:c+T] -> x)
        reduce_sum(x, axis=1, p)
        add(s, p, s)
      div(s, N, s)
      for c in range(0, N, T):
        x = alloc([R, T])
        load(X[r:r+R, c:c+T] -> x)
        sub(x, s, x)
        store(x -> Y[r:r+R, c:c+T])
    """,
    R=16,
    T=64,
)

case(
    "tiles_allocated_once",
    PRODUCT,
    np.matmul,
    """
    T=16; U=8
    a = alloc([T,U]); b = alloc([U,T]); c = alloc([T,T])
    @llm_hint("parallel")
    for i in range(0,M,T):
      for j in range(0,N,T):
        fill(c, 0.0)
        for k in range(0,K,U):
          load(A[i:i+T,k:k+U] -> a); load(B[k:k+U,j:j+T] -> b)
          for ii in range(0,T,4):
            gemm(a[ii:ii+4,:], b, c[ii:ii+4,:])
        store(c -> C[i:i+T,j:j+T])
    """,
    T=32,
    U=16,
)

case(
    "split_sum",
    PRODUCT,
    np.matmul,
    """
    T=16; U=32
    @llm_hint("parallel")
    for k in range(0,K,U):
     for i in range(0,M,T):
      for j in range(0,N,T):
        c = gemm(A[i:i+T,k:k+U], B[k:k+U,j:j+T])
        store(c -> C[i:i+T,j:j+T], llm_hint="atomic_add")
    """,
    T=32,
    U=16,
)

case(
    "product_by_elements",
    ("A[M, K]: f32; B[K, N]: f32; C[M, N]: f32", {"M": 5, "N": 6, "K": 7}),
    np.matmul,
    """
    T=4
    for i in range(0,M,T):
      for j in range(0,N,T):
        c = alloc([T,T], llm_hint="init_zero"); a = alloc([T,K]); b = alloc([K,T])
        load(A[i:i+T,:] -> a); load(B[:,j:j+T] -> b)
        for x in range(T):
          for y in range(T):
            for k in range(K):
              c[x,y] += a[x,k]*b[k,y]
        store(c -> C[i:i+T,j:j+T])
    """,
    T=8,
)

case(
    "product_by_outer_products",
    ("A[M, K]: f32; B[K, N]: f32; C[M, N]: f32", {"M": 5, "N": 6, "K": 7}),
    np.matmul,
    """
    T=4
    for i in range(0,M,T):
        c = alloc([T,N], llm_hint="init_zero"); t=alloc([T,N])
        for k in range(K):
          outer_product(A[i:i+T,k], B[k,:], t)
          add(c,t,c)
        store(c -> C[i:i+T,:])
    """,
    T=8,
)

case(
    "matrix_by_vector",
    ("A[M, K]: f16; X[K]: f16; Y[M]: f32", {"M": 15, "K": 37}),
    np.matmul,
    """
    T=4;U=16
    for i in range(ceil(M,T)):
        c = alloc([T,1], llm_hint="init_zero"); d = alloc([T], llm_hint="init_zero")
        a=alloc([T,U]); x=alloc([U,1]); v=alloc([U])
        for k in range(ceil(K,U)):
          load(A[i:i+T,k:k+U] -> a); load(X[k:k+U] -> x); load(X[k:k+U] -> v)
          gemm(a,x,c); gemm(a,v,d)
        store((c + d)*0.5 -> Y[i:i+T])
    """,
    T=8,
    U=8,
)

case(
    "max_pooling",
    ("X[M, 2*N]: f32; Y[M, N]: f32", {"M": 3, "N": 21}),
    lambda x: x.reshape(3, 21, 2).max(2),
    """
    T=8; P=2
    for r in range(M):
      for c in range(0,N,T):
        m = alloc([T], llm_hint="init_neg_inf")
        for p in range(P):
          max(m, X[r, c*P+p:(c+T)*P+p:P], m)
        Y[r,c:c+T] = m
    """,
    T=4,
)

case(
    "masked_group_norm",
    ("X[M, N]: f32; Y[M, N]: f32", {"M": 5, "N": 24}),
    lambda x: (
        lambda g: ((g - g.mean(2, keepdims=True)) / np.sqrt(g.var(2, keepdims=True) + 1e-5)).reshape(5, 24)
    )(x.reshape(5, 3, 8)),
    """
    constexpr: BM=4, G=3, CPG=N//G, EPS=1e-5
    for m in range(0,M,BM):
      for g in range(G):
        ms = m + arange(0,BM); cs = g*CPG + arange(0,CPG)
        mask = (ms[:,None] < M) & (cs[None,:] < N)
        x = alloc([BM,CPG]); load(X[ms,cs] -> x, mask=mask)
        mu = sum(x, axis=1) / CPG
        var = sum(x*x, axis=1) / CPG - mu*mu
        x = (x - mu[:,None]) / sqrt(var[:,None] + EPS)
        store(x -> Y[ms,cs], mask=mask)
    """,
    BM=8,
)

case(
    "masked_log_sum_exp",
    TO_ROWS,
    lambda x: np.log(np.exp(x).sum(1)),
    """
    constexpr: BM=4, BN=16
    for m in range(0,M,BM):
      rows = m + arange(0,BM); rm = lt(rows, M)
      mx = alloc([BM], llm_hint=["init_neg_inf"]); se = alloc([BM], llm_hint=["init_zero"])
      for n in range(0,N,BN):
        cols = n + arange(0,BN); cm = cols < N
        ok = rm & cm
        x = alloc([BM,BN]); load(X[rows,cols] -> x, mask=ok)
        x = where(ok, x, -1e30)
        nm = max(mx, reduce_max(x, axis=1))
        se = add(mul(se, exp(sub(mx, nm))), reduce_sum(exp(sub(x, nm)), axis=1))
        mx = nm
      store(add(mx, log(se)) -> Y[rows], mask=rm)
    """,
    BM=16,
)

case(
    "old_value_of_a_destination",
    TO_ROWS,
    lambda x: np.log(np.exp(x).sum(1)),
    """
    T=16
    for r in range(M):
      m = alloc([1], llm_hint="init_neg_inf"); d = alloc([1], llm_hint="init_zero")
      for c in range(0,N,T):
        x = load(X[r,c:c+T])
        old = m
        max(m, max(x), m)
        d = d*exp(old-m) + sum(exp(x-m))
      Y[r] = m + log(d)
    """,
    T=8,
)

case(
    "vectors_within_a_tile",
    MATRIX,
    lambda x: x * 2,
    """
    T=16; V=4
    for r in range(M):
      for c in range(0,N,T):
        x = alloc([T]); y = alloc([T])
        load(X[r,c:c+T] -> x)
        for v in range(0,T,V):
          mul(x[v:v+V], 2, y[v:v+V])
        store(y -> Y[r,c:c+T])
    """,
    T=8,
    V=8,
)

case(
    "argmax_by_branches",
    ("X[N]: f32; Y: i32", {"N": 30}),
    np.argmax,
    """
    best = -1e30; at = 0
    for i in range(N):
      v = X[i]
      if v > best:
        best = v
        at = i
    Y = at
    """,
)

case(
    "causal_attention",
    ("Q[S, D]: f32; K[S, D]: f32; V[S,D]: f32; O[S, D]: f32", {"S": 21, "D": 9}),
    lambda q, k, v: softmax(np.where(np.tri(len(q)) > 0, q @ k.T, -np.inf)) @ v,
    """
    BQ=8; BK=4
    for i in range(0,S,BQ):
      q = load(Q[i:i+BQ,:])
      m = full([BQ], -inf); l = zeros([BQ]); o = zeros([BQ,D])
      for j in range(0, min(i+BQ,S), BK):
        s = q @ K[j:j+BK,:].T
        s = where((i+arange(BQ))[:,None] >= (j+arange(BK))[None,:], s, -inf)
        mn = maximum(m, s.max(axis=1)); p = exp(s - mn[:,None]); a = exp(m-mn)
        l = l*a + p.sum(1); o = o*a[:,None] + dot(p, V[j:j+BK,:]); m = mn
      O[i:i+BQ,:] = o / l[:,None]
    """,
    BQ=4,
    BK=16,
)

case(
    "symbol_named_as_a_tensor",
    ("A[B, M, K]: f32; B[B, K, N]: f32; C[B, M, N]: f32", dict.fromkeys("BMNK", 5)),
    np.matmul,
    """
    T = 2
    for b in range(ceil(B, T)):
      C[b:b+T, :, :] = A[b:b+T, :, :] @ B[b:b+T, :, :]
    """,
    T=4,
)

case(
    "first_product_overwrites",
    PRODUCT,
    np.matmul,
    """
    T=16
    for i in range(0,M,T):
      c = alloc([T,N])
      for k in range(0,K,T):
        gemm(A[i:i+T,k:k+T], B[k:k+T,0:N], c, accumulate=(k > 0))
      store(c -> C[i:i+T,0:N])
    """,
    T=8,
)

case(
    "running_mean",
    TO_ROWS,
    lambda x: x.mean(1),
    """
    T=16
    for r in range(M):
      n = 0; mu = 0.0
      for c in range(0,N,T):
        cnt = min(T, N-c)
        x = X[r,c:c+cnt]
        mu = (mu*n + sum(x)) / (n+cnt)
        n = n + cnt
      Y[r] = mu
    """,
    T=8,
)

case(
    "flat_offsets",
    ("X[M*N]: f32; Y[M*N]: f32", {"M": 3, "N": 7}),
    lambda x: x + 1,
    """
    T=4
    for r in range(M):
     for i in range(0,N,T):
      o = r*N + i + arange(T); k = i+arange(T) < N
      store(load(X[o], mask=k, other=0.0)+1 -> Y[o], mask=k)
    """,
    T=8,
)

# Hand-written buffer rings

case(
    "ring_of_three_stages",
    PRODUCT,
    np.matmul,
    """
    BM, BK, STAGES = 16, 32, 3
    NK = ceil(K, BK)
    a = alloc([STAGES, BM, BK]); b = alloc([STAGES, BK, N])
    for m in range(0, M, BM):
      acc = zeros([BM, N])
      for k in range(NK + STAGES - 1):
        if k < NK:
          load(A[m:m+BM, k*BK:(k+1)*BK] -> a[k % STAGES, :, :])
          load(B[k*BK:(k+1)*BK, :] -> b[k % STAGES])
        if k >= STAGES - 1:
          slot = (k - STAGES + 1) % STAGES
          gemm(a[slot], b[slot], acc)
      store(acc -> C[m:m+BM, :])
    """,
    BK=12,
)

case(
    "ring_with_a_flipped_bit",
    TO_SCALAR,
    np.sum,
    """
    T = 16
    ring = alloc([2, T]); side = 0; total = 0.0
    load(X[0:T] -> ring[side])
    for i in range(0, N, T):
      load(X[i+T:i+2*T] -> ring[side ^ 1])
      total += sum(ring[side])
      side ^= 1
    Y = total
    """,
    T=7,
)

case(
    "core_reads_back_its_own_rows",
    ("X[M, N]: f32", {"M": 11, "N": 37}),
    lambda x: np.stack([x[row % 2 : row + 1 : 2].sum(axis=0) for row in range(len(x))]),
    """
    @llm_hint("parallel", "coreidx")
    for core in range(2):
      for row in range(core, M, 2):
        X[row + 2, :] += X[row, :]
    """,
)

# Counting from the end

case(
    "reversed_tiles",
    VECTOR,
    np.flip,
    """
    T = 32
    for i in reversed(range(0, N, T)):
      n = min(T, N - i)
      store((X[i:i+n] * 1.0)[::-1] -> Y[N-i-n:N-i])
    """,
    T=7,
)

case(
    "last_element_and_length_of_a_short_tile",
    TO_SCALAR,
    np.mean,
    """
    T = 8
    total = 0.0; count = 0
    for i in range(0, N, T):
      sums = cumsum(X[i:min(i+T, N)]) + total
      total = sums[-1]
      count += len(sums)
    Y = total / count
    """,
    T=32,
)

case(
    "negated_constant_in_a_slice",
    TO_ROWS,
    lambda x: x[:, -1:].sum(axis=1) * 3 - x[:, :-1].sum(axis=1),
    """
    T, LAST = 4, 1
    for i in range(0, M, T):
      x = load(X[i:i+T, :])
      Y[i:i+T] = 2 * sum(x[:, -LAST:], 1) + x[:, -LAST] - sum(x[:, :-LAST], 1)
    """,
    T=3,
)

case(
    "halo_clamped_at_both_ends",
    VECTOR,
    lambda x: np.convolve(np.pad(x, 1), [1, 1, 1], "valid"),
    """
    T = 16
    halo = alloc([T + 2])
    for i in range(0, N, T):
      fill(halo, 0)
      low = max(i - 1, 0); high = min(i + T + 1, N)
      load(X[low:high] -> halo[low-i+1:high-i+1])
      store(halo[0:T] + halo[1:T+1] + halo[2:T+2] -> Y[i:i+T])
    """,
    T=5,
)

# Habits from NumPy and PyTorch

case(
    "transpose_names_two_axes",
    ("X[N, N]: f32; Y[N, N]: f32", {"N": 20}),
    np.transpose,
    """
    T = 10
    for tile in range(ceil(N, T) ** 2):
      i, j = divmod(tile, ceil(N, T))
      Y[j*T:(j+1)*T, i*T:(i+1)*T] = X[i*T:(i+1)*T, j*T:(j+1)*T].transpose(0, 1)
    """,
    T=8,
)

case(
    "rows_paired_with_labels",
    ("X[M, N]: f32; labels[M]: i32; Y: f32", {"M": 11, "N": 37}),
    lambda x, labels: (np.log(np.exp(x).sum(axis=1)) - x[np.arange(len(x)), labels]).sum(),
    """
    T = 4
    for i in range(0, M, T):
      x = load(X[i:i+T, :])
      loss = sum(logsumexp(x, axis=1) - x[arange(T), labels[i:i+T]])
      @llm_hint("atomic_add")
      store(loss -> Y)
    """,
    T=3,
)

case(
    "gather_of_columns",
    ("X[M, N]: f32; columns[K]: i32; Y[M, K]: f32", {"M": 8, "N": 20, "K": 8}),
    lambda x, columns: x[:, columns],
    """
    T = 8
    for i in range(0, M, T):
      Y[i:i+T, :] = gather(load(X[i:i+T, :]), columns[:], axis=1)
    """,
    T=3,
)

case(
    "triangle_mask_and_spread",
    TO_ROWS,
    lambda x: np.tril(np.maximum(x, 0), 1).sum(axis=1) + np.triu(x).std(axis=1, ddof=-1),
    """
    T = 4
    for i in range(0, M, T):
      x = load(X[i:i+T, :])
      spread = std(triu(x, i), axis=1, ddof=-1)
      x[x < 0] = 0
      Y[i:i+T] = sum(tril(x, diagonal=i + 1), axis=1) + spread
    """,
    T=3,
)

case(
    "row_lengths_from_data",
    ("X[M, N]: f32; lengths[M]: i32; Y[M]: f32", {"M": 11, "N": 37}),
    lambda x, lengths: (x * (np.arange(x.shape[1]) < lengths[:, None])).sum(axis=1),
    """
    T = 16
    for row in range(M):
      n = min(lengths[row], N)
      total = 0.0
      for j in range(0, n, T):
        total += sum(X[row, j:min(j+T, n)])
      Y[row] = total
    """,
    T=5,
)

case(
    "swapped_tiles_given_new_values",
    VECTOR,
    lambda x: x * 3 + 1,
    """
    T = 16
    a = alloc([T]); b = alloc([T])
    for i in range(0, N, T):
      load(X[i:i+T] -> a)
      b = a * 2
      a, b = b, a
      a = a + 1
      Y[i:i+T] = a + b
    """,
    T=7,
)

case(
    "load_into_the_front_of_a_filled_tile",
    TO_SCALAR,
    lambda x: np.exp(x).sum(),
    """
    T = 128
    total = 0.0
    for i in range(0, N, T):
      t = alloc([T], llm_hint="init_zero")
      n = min(T, N - i)
      load(X[i:i+n] -> t[:n])
      total += sum(exp(t))
    Y = total
    """,
    T=32,
)

case(
    "named_accumulator_and_saturating_cast",
    ("A[M, K]: i8; B[K, N]: i8; C[M, N]: i8", {"M": 5, "N": 41, "K": 70}),
    lambda a, b: np.clip(a @ b >> 8, -128, 127),
    """
    T = 16
    total = zeros([M, N], i32)
    for k in range(0, K, T):
      dot(A[:, k:k+T], B[k:k+T, :], acc=total)
    C[:, :] = cast(total >> 8, i8, llm_hint="saturate")
    """,
    T=32,
)

case(
    "alternating_signs",
    VECTOR,
    lambda x: x * (-1.0) ** np.arange(len(x)) + (-0.5) ** np.arange(len(x)),
    """
    T = 16
    for i in range(0, N, T):
      k = i + arange(T)
      Y[i:i+T] = X[i:i+T] * (-1) ** k + (-0.5) ** k
    """,
    T=32,
)

case(
    "whole_powers_of_negative_data",
    VECTOR,
    lambda x: x ** np.floor(np.abs(x) * 2) + np.tanh(x) ** 17 + 1,
    "Y[:] = pow(X, floor(abs(X) * 2)) + tanh(X) ** 17 + relu(X) ** (X * 0)",
)

case(
    "exact_powers_of_two",
    ("X[N]: i32; Y[N]: i32", {"N": 75}),
    lambda x: (x & 1) * 2 ** (np.arange(len(x)) % 31),
    "Y[:] = (X & 1) * 2 ** (arange(N) % 31)",
)

case(
    "negative_powers_of_two",
    VECTOR,
    lambda x: x * 2.0 ** -(np.arange(len(x)) % 5),
    "Y[:] = X * 2 ** -(arange(N) % 5)",
)

case(
    "float_floor_division_of_exact_multiples",
    VECTOR,
    lambda x: np.floor(x * 9) + np.floor(x * 9) // 4,
    """
    q = floor(X * 9)
    d = (arange(N) - 30.5) * 2
    Y[:] = (q * d) // d + (q * d) % d + (q * 41) % 41 + q // 4.0
    """,
)

case(
    "pytorch_values_and_indices",
    TO_ROWS,
    lambda x: 4 * x.max(1) + x.min(1) + x.argmax(1) + 2 * x.argmin(1),
    """
    T = 4
    for i in range(0, M, T):
      x = X[i:i+T, :]
      low, place = torch.min(x, 1)
      high = x.max(dim=1)[0] + x.max(-1).values + x.max(1, keepdim=True)[0][:, 0]
      again = torch.gather(x, 1, x.max(dim=1, keepdim=True)[1])[:, 0]
      Y[i:i+T] = high + again + low + place + x.min(dim=1).indices + x.max(1)[1]
    """,
    T=8,
)

case(
    "numpy_maximum_of_the_first_row",
    ("X[M, N]: f32; Y: f32", MATRIX[1]),
    lambda x: 2 * x[0].max(),
    "Y = X.max(axis=1)[0] + np.max(X, 1)[0]",
)

case(
    "defaults_of_other_libraries",
    ("F[M, N]: f32; Y[M, N]: f32", MATRIX[1]),
    lambda x: x.var(1, ddof=1)[:, None] + 2 * x.std(1)[:, None] + x.cumsum(0) + 2 * softmax(x) + x.clip(0),
    """
    x = F.permute(0, 1)
    spread = torch.var(x, dim=1) + torch.std(x, 1, False) + x.std(1, unbiased=False)
    shares = F.softmax(x, dim=1) + F.softmax(1)
    Y[:, :] = spread[:, None] + tl.cumsum(x) + shares + torch.nn.functional.relu(x)
    """,
)

case(
    "named_inputs_in_any_order",
    VECTOR,
    lambda x: x - 1 + x.clip(0) + np.arange(1, len(x) + 1),
    "Y[:] = sub(b=1.0, a=X) + where(x=X, y=0.0, condition=X > 0) + arange(end=N + 1, start=1)",
)
