"""Named arrays and numbers that compiled code takes by address.

Numba copies a tuple of arrays into every call that it is passed to, and takes microseconds to
recognise one that comes from Python. A bundle is laid out in memory once, and then costs what one
number does, however much it holds. Its fields cannot be rebound; its arrays can be written to.

This file is plumbing: nothing in it is needed to follow the methods.
"""

import inspect
from array import array
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, ClassVar, Self, cast, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core.typing.templates import AttributeTemplate

from gp_envs.jit import INNER_OPTIONS, UNCACHED

_WORD = ir.IntType(64)
_argument_counts: dict[str, int] = {}  # by the name of a method


@dataclass_transform(frozen_default=True)
class Bundle(array):
    """Subclass it as a dataclass, with fields that are C-ordered arrays, integers or bundles.

    Compiled code can read the fields and call the public methods.
    """

    _numba_type_: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if "_numba_type_" not in vars(cls):
            dataclass(frozen=True, eq=False)(cls)
            for name, method in vars(cls).items():
                if inspect.isfunction(method) and not name.startswith("_"):
                    _register_method(name, method)

    def __new__(cls, *fields: Any, **named_fields: Any) -> Self:
        return cast(Self, super().__new__(cls, "Q"))

    def __post_init__(self) -> None:
        words, kinds = [id(self)], []
        for name, value in vars(self).items():
            kind, own_words = _described(name, value)
            kinds.append((name, kind, len(words)))
            words += own_words
        self.extend(words)
        object.__setattr__(self, "__class__", _typed_class(type(self), tuple(kinds)))

    def __reduce_ex__(self, protocol: Any = None) -> Any:
        raise TypeError(f"a {type(self).__name__} holds addresses, so it cannot be copied")

    __copy__ = __deepcopy__ = __reduce_ex__


@cache
def _typed_class(bundle_class: type, fields: tuple[tuple[str, Any, int], ...]) -> type:
    """Numba recognises a buffer by its class, at once. So each layout gets a class of its own."""
    members = {"_numba_type_": _BundleType(bundle_class, fields)}
    return type(bundle_class.__name__, (bundle_class,), members)


def _described(name: str, value: Any) -> tuple[Any, list[int]]:
    """A field's kind, and the words that compiled code expects for it."""
    if isinstance(value, Bundle):
        return value._numba_type_, [value.buffer_info()[0]]
    if isinstance(value, int | np.integer):
        return types.int64, [int(value) % 2**64]
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be an array, an integer or a bundle, got {value!r}")
    if not (value.flags.c_contiguous and value.flags.writeable):
        raise ValueError(f"{name}, an array in a bundle, must be C-ordered and writable")
    # Numba's layout. The first two words are the array's owners, and the bundle stands in for them.
    words = [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    return _array_type(value.dtype, value.ndim), words


@cache
def _array_type(dtype: np.dtype[Any], ndim: int) -> Any:
    return types.Array(from_dtype(dtype), ndim, "C")


@extending.typeof_impl.register(Bundle)
def _type_of(bundle: Bundle, context: Any) -> Any:
    return bundle._numba_type_


class _BundleType(types.Opaque):
    def __init__(self, bundle_class: type, fields: tuple[tuple[str, Any, int], ...]) -> None:
        self.bundle_class = bundle_class
        self.fields = {name: (kind, word) for name, kind, word in fields}
        kinds = ", ".join(str(kind) for _, kind, _ in fields)
        name = f"{bundle_class.__module__}.{bundle_class.__qualname__}({kinds})"
        if not name.startswith("gp_agents."):
            # Numba tells types apart by name, and a notebook may define one class many times.
            name += f" {UNCACHED} {id(bundle_class)}"
        super().__init__(name)


extending.register_model(_BundleType)(extending.models.OpaqueModel)


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle: _BundleType, name: str) -> Any:  # type: ignore[override]
        return bundle.fields[name][0] if name in bundle.fields else None


@extending.lower_getattr_generic(_BundleType)
def _load_field(context: Any, builder: Any, bundle: _BundleType, address: Any, name: str) -> Any:
    kind, word = bundle.fields[name]
    place = builder.gep(builder.bitcast(address, _WORD.as_pointer()), [_WORD(word)])
    value = builder.load(builder.bitcast(place, context.get_value_type(kind).as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@extending.unbox(_BundleType)
def _from_python(bundle: _BundleType, instance: Any, c: Any) -> Any:
    view = c.pyapi.alloca_buffer()
    c.pyapi.get_buffer(instance, view)
    address = c.builder.load(c.builder.bitcast(view, c.pyapi.voidptr.as_pointer()))
    c.pyapi.release_buffer(view)
    return extending.NativeValue(address)


@extending.box(_BundleType)
def _to_python(bundle: _BundleType, address: Any, c: Any) -> Any:
    instance = c.builder.load(c.builder.bitcast(address, c.pyapi.pyobj.as_pointer()))
    c.pyapi.incref(instance)
    return instance


def _register_method(name: str, method: Any) -> None:
    """Once for all classes, since Numba heeds only the first registration of a name."""
    count = method.__code__.co_argcount
    if name in _argument_counts:
        if count != _argument_counts[name]:
            raise TypeError(
                f"{method.__qualname__} must take {_argument_counts[name]} arguments with self, "
                f"like every bundle's {name}, or have another name"
            )
        return
    _argument_counts[name] = count

    @wraps(method)
    def choose(self: _BundleType, *args: Any) -> Any:
        return getattr(self.bundle_class, name, None)

    options: dict[str, Any] = {"jit_options": INNER_OPTIONS, "strict": False}
    extending.overload_method(_BundleType, name, **options)(choose)
