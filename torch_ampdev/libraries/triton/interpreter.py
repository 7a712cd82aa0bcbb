"""Runs a kernel's source on the ops of Triton's interpreter.

`TRITON_INTERPRET=1` runs the source as Python, which is not quite Triton: a float argument has no
width, a loop's index is no tensor, and `and` does not work by element. So the compiler's front end
reads it here, and only control flow is ours.
"""

import ast
import functools
import inspect
from types import ModuleType
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import CodeGenerator

from torch_ampdev._compat.triton import RETURNS_CONSTANTS
from torch_ampdev.libraries.triton.builder import Builder
from torch_ampdev.libraries.triton.formats import decode, encode
from torch_ampdev.libraries.triton.reductions import Divergence, Semantic

_PASSES_BETWEEN_CHECKS = 256


class _Return(Exception):
    """Its argument is the function's result."""


class Interpreter(CodeGenerator):
    """The kernel has compiled, so nothing here checks its types again."""

    def __init__(self, builder: Builder) -> None:
        # The base's would start an MLIR module.
        self.builder = builder
        self.semantic = Semantic(builder, self.call_JitFunction)
        self.lscope: dict[str, Any] = {}
        self.gscope: dict[str, Any] = {}
        self.local_defs: dict[str, Any] = {}
        self.pending_annotations: dict[str, Any] = {}
        self.name_loc_as_prefix = None
        self._scope_of = functools.cache(lambda function: function.get_capture_scope())
        # The compiler has printed these, once.
        self.statically_implemented_functions = {
            **CodeGenerator.statically_implemented_functions,
            tl.static_print: lambda *arguments: None,
        }

    @property
    def jit_fn(self) -> Any:
        return self.builder.place.function

    def run(self, function: Any, arguments: dict[str, Any]) -> Any:
        place = self.builder.place
        caller = self.lscope, self.gscope, place.function, place.line
        self.lscope, self.gscope, place.function = arguments, self._scope_of(function), function
        try:
            self.visit_compound_statement(_body(function.src))
        except _Return as returned:
            return returned.args[0]
        finally:
            self.lscope, self.gscope, place.function, place.line = caller
        return None

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.stmt):
            self.builder.place.line = node.lineno
        return None if node is None else getattr(self, f"visit_{type(node).__name__}")(node)

    def dereference_name(self, name: str) -> Any:
        if name in self.lscope:
            return self.lscope[name]
        if name not in self.gscope:
            return self.builtin_namespace[name]
        # The backend has its own libdevice in place of the generic one.
        value, modules = self.gscope[name], self.builder.module_map
        if isinstance(value, ModuleType):
            return modules.get(value.__name__, value)
        if module := modules.get(getattr(value, "__module__", None)):
            return getattr(module, value.__name__)
        return value

    # Calls

    def call_Function(self, node: Any, function: Any, args: list[Any], kwargs: Any) -> Any:
        if function is tl.map_elementwise:
            return self.semantic.map(*args, **kwargs)
        if not tl.core.is_builtin(function) or not inspect.isroutine(function):
            return super().call_Function(node, function, args, kwargs)
        # The base would read the signature each time, and report any error as the compiler's.
        if _takes_generator(getattr(function, "__func__", function)):
            kwargs = {**kwargs, "_generator": self}
        result = function(*args, **kwargs, _semantic=self.semantic)
        return tl.tuple(result) if isinstance(result, tuple) else result

    def call_JitFunction(self, function: Any, args: list[Any], kwargs: Any) -> Any:
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.run(function, {name: _as_value(x) for name, x in bound.arguments.items()})

    def visit_Return(self, node: ast.Return) -> None:
        value = self.visit(node.value)
        raise _Return(value if RETURNS_CONSTANTS else self._without_constants(value))

    def _without_constants(self, value: Any) -> Any:
        if isinstance(value, tl.tuple):
            return make_tuple([self._without_constants(item) for item in value], value.type.fields)
        return self.semantic.to_tensor(value, False)

    # Control flow

    def visit_AnnAssign(self, node: Any) -> Any:
        if self.visit(node.annotation) is tl.constexpr:
            self.lscope.pop(node.target.id, None)  # A loop's last pass may have left it.
        return super().visit_AnnAssign(node)

    def visit_If(self, node: ast.If) -> None:
        self.visit_compound_statement(node.body if _holds(self.visit(node.test)) else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        value = self.visit(node.body if _holds(condition) else node.orelse)
        return self.semantic.to_tensor(value) if isinstance(condition, tl.tensor) else value

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """The base would repeat its warning for blocks on every pass."""
        is_or, tensors = isinstance(node.op, ast.Or), []
        for value in map(self.visit, node.values):
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) == is_or:
                return value
        combine = self.semantic.logical_or if is_or else self.semantic.logical_and
        return functools.reduce(combine, tensors) if tensors else value

    def visit_For(self, node: Any) -> None:
        kind = self.visit(node.iter.func)
        if kind is tl.static_range:
            super().visit_For(node)
            return
        options = dict(map(self.visit, node.iter.keywords))
        loop = tl.range(*map(self.visit, node.iter.args), **options)
        bounds = [self.semantic.to_tensor(bound) for bound in (loop.start, loop.end, loop.step)]
        dtype = functools.reduce(self.semantic.integer_promote_impl, (x.dtype for x in bounds))
        start, end, step = (_uniform(x.handle.data) for x in bounds)
        # Only a constant step can make a compiled loop count down.
        if isinstance(loop.step, tl.tensor) and step <= 0:
            if start < end:
                raise RuntimeError(f"{self.builder.place} never ends: its loop's step is {step}.")
            return
        for index in range(start, end, step):
            self.lscope[node.target.id] = tl.tensor(encode(np.array([index]), dtype), dtype)
            self.visit_compound_statement(node.body)

    def visit_While(self, node: ast.While) -> None:
        passes = 0
        while self._pass_through(node):
            passes += 1
            if passes % _PASSES_BETWEEN_CHECKS == 0 and not self._check_progress(node):
                return

    def _pass_through(self, loop: ast.While) -> bool:
        condition = self.visit(loop.test)
        goes_on = _holds(condition.condition if isinstance(condition, tl.condition) else condition)
        if goes_on:
            self.visit_compound_statement(loop.body)
        return goes_on

    def _check_progress(self, loop: ast.While) -> bool:
        """Two more passes. If they start alike and read the same, so will all that follow."""
        outer, seen = self.builder.reads, []
        for _ in range(2):
            reads = self.builder.reads = [_bytes_of(value) for value in self.lscope.values()]
            goes_on = self._pass_through(loop)
            self.builder.reads = None if outer is None else outer + reads
            seen.append(reads)
            if not goes_on:
                return False
        if seen[0] == seen[1]:
            self.builder.place.line = loop.lineno
            raise self.builder.place.unsupported("a loop that waits for a later program")
        return True


@functools.cache
def _body(source: str) -> list[ast.stmt]:
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.FunctionDef)
    return definition.body


@functools.cache
def _takes_generator(builtin: Any) -> bool:
    return "_generator" in inspect.signature(builtin).parameters


def make_tuple(items: list[Any], fields: Any) -> Any:
    return tl.tuple(items, tl.tuple_type([item.type for item in items], fields))


def _as_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return make_tuple(list(map(_as_value, value)), getattr(value, "_fields", None))
    return value if isinstance(value, tl.core.base_value) else tl.constexpr(value)


def _holds(condition: Any) -> bool:
    if isinstance(condition, tl.tensor):
        return _uniform(decode(condition.handle) != 0)
    return bool(condition)


def _uniform(values: np.ndarray) -> Any:
    """The value of a scalar, which is an array while a function runs on many elements at once."""
    if values.size > 1 and (values != values.flat[0]).any():
        raise Divergence
    return values.flat[0].item()


def _bytes_of(value: Any) -> bytes:
    handles: list[Any] = []
    if isinstance(value, tl.core.base_value):
        value._flatten_ir(handles)
    arrays = (x for handle in handles for x in getattr(handle, "offsets", [handle]))
    return b"".join(x.data.tobytes() for x in arrays if hasattr(x, "data"))
