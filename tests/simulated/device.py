"""A strict simulated GPU. It computes on the CPU, refuses what CUDA or MPS would refuse, and records each sync.

Importing this module registers a backend with torch for the rest of the process.
"""

import threading
import traceback
from types import SimpleNamespace

import torch
from torch.utils import _foreach_utils, backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

backend_registration._setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.__future__.set_overwrite_module_params_on_conversion(True)  # `parameter.data = ...` cannot change its class

DEVICE = torch.device("simulated", 0)
device_config = SimpleNamespace(is_mps=False)
synchronisations = []  # the operator and its caller, each time that the host would wait for the device
uploaded_bytes = []

FACTORIES = "empty empty_strided zeros ones full scalar_tensor arange linspace eye rand randn randint randperm"
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
HOST_SCALAR_OPERATORS = INDEXING | {"fill_", "masked_fill", "masked_fill_", "index_fill", "index_fill_", "floor_divide"}
SYNCHRONISING_OPERATORS = {
    "_local_scalar_dense",
    "equal",
    "nonzero",
    "masked_select",
    "_unique2",
    "unique_dim",
    "bincount",
    "nms",
}
PRODUCT_OPERATORS = {"convolution", "convolution_backward", "mm", "addmm", "bmm"}
AUTOCAST_TO_16_BITS, AUTOCAST_TO_32_BITS = ("conv2d", "linear", "matmul"), ("exp", "log", "softplus", "group_norm")
_in_operator = threading.Lock()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = inner.shape, inner.stride(), inner.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=DEVICE)
        self.inner = inner
        return self

    def __repr__(self):
        return f"DeviceTensor({self.inner})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return return_and_correct_aliasing(operator, args, kwargs or {}, run_operator(operator, args, kwargs or {}))


def record_synchronisation(name):
    callers = [frame for frame in traceback.extract_stack() if "densecount" in frame.filename]
    synchronisations.append((name, *(f"{frame.filename}:{frame.lineno}" for frame in callers[-1:])))


def check_arguments(operator, name, args, kwargs, is_download):
    tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
    indices = [item for item in args[1] if item is not None] if name in INDEXING else []
    for tensor in (item for item in tensors if not isinstance(item, DeviceTensor)):
        is_first = tensor is args[0]
        is_scalar = not tensor.ndim and (
            torch.Tag.pointwise in operator.tags or (name in HOST_SCALAR_OPERATORS and not is_first)
        )
        if (name == "copy_" and not is_first) or any(tensor is index for index in indices):
            uploaded_bytes.append(tensor.nbytes)
            is_asynchronous = name == "copy_" and (kwargs.get("non_blocking") or any(args[2:]))
            if tensor.numel() and not is_asynchronous:
                record_synchronisation("blocking upload")
        elif name != "copy_" and (not is_scalar or (is_first and operator._schema.is_mutable)):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} got {DEVICE} and cpu")
    if kwargs.get("generator") is not None:  # only the CPU has any here
        raise RuntimeError(f"Expected a 'simulated' device type for generator but found 'cpu', in {operator}")
    for row in zip(*(item for item in args[:4] if item), strict=True) if name.startswith("_fused_") else ():
        layouts = {(t.dtype, *(step for step, size in zip(t.stride(), t.shape, strict=True) if size > 1)) for t in row}
        if len(layouts) > 1:
            raise RuntimeError(f"{operator}: params, grads and moments must have same dtype, device, and layout")
    is_masked = any(isinstance(index, DeviceTensor) and index.dtype == torch.bool for index in indices)
    is_unsized = name == "repeat_interleave" and kwargs.get("output_size") is None
    if name in SYNCHRONISING_OPERATORS or is_masked or is_unsized or (is_download and tensors[-1].numel()):
        record_synchronisation(name)


def call_operator(operator, args, kwargs):
    is_product = operator.overloadpacket.__name__ in PRODUCT_OPERATORS and not operator._schema.is_mutable
    if not is_product or (dtype := args[0].dtype) not in (torch.float16, torch.bfloat16):
        return operator(*args, **kwargs)
    # A GPU accumulates in 32 bits too, and many CPUs take ten times as long in 16.
    if any(tensor.dtype != dtype for tensor in args if isinstance(tensor, torch.Tensor)):
        raise RuntimeError(f"Expected all tensors to have the type {dtype}, in {operator}")
    result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), result)


def run_operator(operator, args, kwargs):
    name = operator.overloadpacket.__name__
    is_on_host = (args[0].device if name == "copy_" else kwargs.get("device") or DEVICE).type == "cpu"
    check_arguments(operator, name, args, kwargs, is_on_host and name in ("copy_", "_to_copy"))
    args, kwargs = tree_map_only(DeviceTensor, lambda item: item.inner, (args, kwargs))
    if device_config.is_mps and _in_operator.locked():  # a race, so it may be missed, but is never seen wrongly
        raise RuntimeError(f"Two threads use MPS at once, in {operator}, which crashes the process")
    with _in_operator:
        result = call_operator(operator, args, kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))
    if "empty" in name and result.is_floating_point():
        result.fill_(torch.nan)  # a GPU's allocator returns used memory
    is_double = any(getattr(item, "dtype", None) == torch.float64 for item in tree_leaves(result))
    # GradScaler avoids float64 on the real MPS, which it knows by name.
    if (
        device_config.is_mps
        and is_double
        and not is_on_host
        and "grad_scaler" not in str(traceback.extract_stack(limit=3))
    ):
        raise TypeError(f"Cannot convert a MPS Tensor to float64 dtype, in {operator}")
    return result if is_on_host else tree_map_only(torch.Tensor, DeviceTensor, result)


def create_autocast_kernel(operator, dtype):
    def cast_tensor(tensor):
        return tensor.to(dtype or torch.get_autocast_dtype("simulated")) if tensor.is_floating_point() else tensor

    def run_kernel(*args, **kwargs):
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
            return operator(*tree_map_only(torch.Tensor, cast_tensor, args), **kwargs)

    return run_kernel


def copy_from_host(source, destination, non_blocking=False):
    run_operator(torch.ops.aten.copy_.default, (destination, source, non_blocking), {})
    return destination


_aten, _fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
for _packet in (getattr(torch.ops.aten, name) for name in FACTORIES.split()):
    for _operator in (getattr(_packet, overload) for overload in _packet.overloads()):
        if any(argument.name == "device" for argument in _operator._schema.arguments):
            _aten.impl(_operator, lambda *args, _op=_operator, **kwargs: run_operator(_op, args, kwargs), "PrivateUse1")
# torch.tensor(..., device=) copies with __torch_dispatch__ switched off, and ends up here.
_aten.impl("_copy_from", copy_from_host, "PrivateUse1")
_fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _name in AUTOCAST_TO_16_BITS + AUTOCAST_TO_32_BITS:
    _operator, _dtype = getattr(torch.ops.aten, _name).default, torch.float32 if _name in AUTOCAST_TO_32_BITS else None
    _aten.impl(_operator, create_autocast_kernel(_operator, _dtype), "AutocastPrivateUse1")
# Where torch's Python code asks which devices have foreach kernels, give its answer for the real one.
_with_foreach = _foreach_utils._get_foreach_kernels_supported_devices()
_foreach_utils._get_foreach_kernels_supported_devices = lambda: (
    ["simulated"] * (("mps" if device_config.is_mps else "cuda") in _with_foreach)
)
_foreach_utils._foreach_supported_types.append(DeviceTensor)
