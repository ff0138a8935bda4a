"""Matrix products, through cuBLAS. A factor whose strides it cannot take is copied first."""

from cntkpy._core.cuda.kernels.maps import copy_strided
from cntkpy._core.cuda.recipes import Action, Call, Matrix, Number, Real, Size, Tensor, gemm, recipe


def _transposed(x: Tensor) -> Tensor:
    return x._replace(shape=x.shape[::-1], strides=x.strides[::-1])


def _stacked(x: Tensor) -> Tensor | None:
    """The samples one below another, as a matrix with strides for that; None if there are no such strides."""
    if x.shape[0] == 1:
        return x._replace(strides=(x.row_stride, x.strides[1]))
    return x if x.row_stride == x.shape[0] * x.strides[0] else None


def _is_by_rows(x: Tensor, is_stacked: bool = False) -> bool:
    (height, width), (down, across) = x.shape, x.strides
    return (across == 1 or width == 1) and (down >= width or (height == 1 and not is_stacked))


def _matrix(x: Tensor) -> Matrix:
    return Matrix(x.pointer(), x.strides[0], x.strides[1], x.row_stride if isinstance(x.rows, Size) else 0)


@recipe("product")
def product(call: Call) -> list[Action]:
    c, a, b, *addend = call.operands
    m: Number = c.shape[0]
    k: Number = a.shape[1]
    actions = [copy_strided(c, x) for x in addend]
    beta: Real | Number = 1 if addend else call.beta

    def dense(x: Tensor) -> Tensor:
        copy = Tensor(call.scratch("real", x.elements), x.rows, x.size, x.shape, (x.shape[1], 1))
        actions.append(copy_strided(copy, x))
        return copy

    def single(x: Tensor) -> Tensor:
        if not isinstance(x.rows, Size) or x.row_stride == 0:
            x = x._replace(rows=1)
        return x if _is_by_rows(x) or _is_by_rows(_transposed(x)) else dense(x)

    def stacked(x: Tensor) -> Tensor | None:
        whole = _stacked(x)
        return whole if whole and _is_by_rows(whole, is_stacked=True) else None

    batch = c.rows
    if call.options[1]:
        # A factor without rows is repeated for each.
        rows = a.rows if isinstance(a.rows, Size) else b.rows
        a, b = (x if isinstance(x.rows, Size) else x._replace(rows=rows, row_stride=0) for x in (_transposed(a), b))
        a, b = _transposed(stacked(a) or dense(a)), stacked(b) or dense(b)
        k, batch = rows * k, 1
    elif isinstance(a.rows, Size) and b.row_stride == 0 and (whole := stacked(c)):
        c, a, b = whole, stacked(a) or dense(a), single(b)
        m, batch = c.rows * m, 1
    else:
        a, b = single(a), single(b)
    return [*actions, gemm(_matrix(c), _matrix(a), _matrix(b), m, c.shape[1], k, beta, batch, call.alpha)]
