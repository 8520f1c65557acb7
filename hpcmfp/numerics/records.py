"""Records with named fields. In a kernel, a field costs the same as a column of a table."""

from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.extending import intrinsic


def record_type(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def record_view(dtype: np.dtype) -> Any:
    """Makes view(array, index) for kernels: the record that starts at that item, which can be read and written."""
    record = from_dtype(dtype)

    @intrinsic
    def view(_: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(array)(context, builder, values[0]).data
            return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(record))

        return record(array, types.intp), lower

    return view
