"""Short names for kernels and ranges, as their author would call them."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

PROFILER_STEP = "ProfilerStep"
_MODULE = "nn.Module: "

_FUNCTION = re.compile(r"(?:.* )?((?:\w+::)*(\w+))(<>)?(\(\))?(?: const)?(?: \[clone .*\])?")
_MOST_WRAPPERS = 16
_IDENTIFIER_LENGTH = re.compile(r"L?(\d{1,4})")
_LAMBDA = re.compile(r"::(?:\{lambda|\[lambda|'lambda|\$_\d)")
_NUMBER = re.compile(r"(?<![A-Za-z\d])\d+(?![A-Za-z\d])|(?<=[A-Za-z]{3})\d+$")
# Functions and types that only carry the user's code to the GPU.
_WRAPPER = re.compile(
    r"(?i:^(kernel\d?|kentry|device_kernel|_kernel_agent|static_kernel|launch_global)$"
    r"|elementwise_kernel|multi_tensor_apply|^reduce_kernel$|parallel_?(launch|for|reduce)"
    r"|forall|for_each|gpu_kernel|_index_kernel$)|^(A|B)?(Unary|Binary)Functor$|^ReduceOp$"
    r"|^func_wrapper_t$|^wrapped_function$|^enable_sm\d"
)
_FRAMEWORKS = ("torch", "triton", "numpy", "cupy", "numba", "nvtx", "tqdm", "IPython", "ipykernel")
_NOT_CODE = re.compile(
    r"^(std|c10|at::detail)::|Metadata|Policy|policy|OffsetCalculator|_iterator\b|^__nv_|^__half"
    r"|^(float|double|int|long|short|char|bool|true|false|unsigned|void|signed)\b"
)
# The function and the line in the name of a kernel that a compiler made of a loop.
_OUTLINED = (
    r"nvkernel_(\w+?)_*_F\d+L(\d+)_\w+",  # NVIDIA's OpenMP.
    r"__omp_offloading_[0-9a-f]+_+[0-9a-f]+_(\w+?)_l(\d+)(?:_\w+|\.kd)?",  # Clang's.
    r"(\w+?)_?\$\w*\$?ck_L(\d+)_\w+",  # Cray's.
    r"(\w+)_(\d+)(_gpu(?:_+(?:red|\d+))?)",  # NVIDIA's OpenACC.
)


@lru_cache(maxsize=1024)  # Several functions ask for the same name.
def _top_level(text: str) -> tuple[str, list[str]] | None:
    """Empty the outermost brackets. Also return the template arguments; None if unbalanced."""
    outline, arguments, depth, opened_at, in_template = "", [], 0, 0, False
    parentheses = 0
    for position, char in enumerate(text):
        parentheses += (char == "(") - (char == ")")
        if char in "<>" and parentheses:
            continue  # It may be a comparison, and the parentheses hold it either way.
        if char in "<([{":
            if depth == 0:
                outline, opened_at, in_template = outline + char, position + 1, char == "<"
            depth += 1
        elif char in ">)]}":
            depth -= 1
            if depth < 0:
                return None
        if in_template and (depth == 0 or (depth == 1 and char == ",")):
            arguments.append(text[opened_at:position].strip())
            opened_at, in_template = position + 1, depth == 1
        if depth == 0:
            outline += char
    return (outline, arguments) if depth == 0 else None


def _plain(name: str) -> str:
    return re.sub(r"\(anonymous namespace\)::|<unnamed>::", "", name)


@cache
def function_name(name: str) -> str:
    """Strip a C++ signature to the function's own name. Any other text stays as it is."""
    parts = _top_level(_plain(name))
    if not parts or not re.search(r"\w(<>|\(\))|^void |::", parts[0]):
        return name
    # A return type such as std::enable_if<...>::type comes before the last space.
    match = _FUNCTION.fullmatch(parts[0].replace(" []", ""))
    return match[2] if match else name


@cache
def qualified_name(name: str) -> str:
    """A kernel's namespaces and function, without its return type, templates and arguments."""
    if not (mangled := re.match(r"_ZN?", name)):
        parts = _top_level(_plain(name))
        outline = parts[0].replace("<>", "") if parts else _plain(name).partition("<")[0]
        return outline.partition("(")[0].rstrip().rpartition(" ")[2]
    # Profilers cut long names short, and then no demangler takes them.
    identifiers, position = [], mangled.end()
    while length := _IDENTIFIER_LENGTH.match(name, position):
        position = length.end() + int(length[1])
        identifiers.append(name[length.end() : position])
    return "::".join(part for part in identifiers if not part.startswith("_GLOBAL__N"))


def _code_inside(template_arguments: list[str], inside_wrapper: bool, depth: int = 0) -> str | None:
    """Find the function around a lambda, or else the functor, among template arguments."""
    for argument in template_arguments if depth < _MOST_WRAPPERS else ():
        if not (parts := _top_level(argument)):
            continue
        outline, nested = parts
        head = re.match(r"(?:void )?(?:\w+::)*([A-Za-z_]\w*)", outline.split("::'")[0])
        if not head:
            continue
        is_lambda = bool(_LAMBDA.search(argument)) and "()::" in outline
        if _WRAPPER.search(head[1]) or head[1].startswith("__nv_"):
            if code := _code_inside(nested, inside_wrapper=True, depth=depth + 1):
                return code
        elif is_lambda or (inside_wrapper and not _NOT_CODE.search(outline)):
            return head[1]
    return None


@cache
def wrapped_function(name: str) -> str | None:
    """Return the user's function inside a templated wrapper kernel, if this is one."""
    parts, function = _top_level(_plain(name)), function_name(name)
    if not parts or function == name:
        return None
    return _code_inside(parts[1], inside_wrapper=bool(_WRAPPER.search(function)))


@cache
def outlined_loop(name: str) -> tuple[str, str, str] | None:
    """The function and line of a directive's kernel, and a label such as "solve_L204"."""
    head = name.partition("(")[0]
    match = next(filter(None, (re.fullmatch(pattern, head) for pattern in _OUTLINED)), None)
    if not match or "__pgi_" in head:  # The runtime's own kernels.
        return None
    function, line, *suffix = match.groups()
    if mangled := re.match(r"_ZL?(\d{1,3})(\w+)", function):
        function = mangled[2][: int(mangled[1])]
    elif function.startswith("_ZN"):
        function = qualified_name(function).rpartition("::")[2] or function
    return function, line, f"{function}_{line}{suffix[0]}" if suffix else f"{function}_L{line}"


def kernel_label(name: str) -> str:
    loop = outlined_loop(name)
    return loop[2] if loop else wrapped_function(name) or function_name(name)


def abbreviated_kernel(label: str) -> str:
    """Without a prefix that would crowd out the rest in a narrow column."""
    return re.sub(r"^nccl(Dev)?Kernel_", "nccl ", label)


def abbreviated_operator(name: str) -> str:
    return name.removeprefix("aten::")


@cache
def range_family(name: str) -> str:
    """Give numbered ranges one name: "IO 10" and "IO 20" are "IO"."""
    family = _NUMBER.sub("N", name)
    if family == name:
        return name
    # Matched from the end, since a search for a suffix takes quadratic time.
    return re.sub(r"^(?:(?:ot )?N[\s#_:=/-]*)+", "", family[::-1])[::-1] or "N"


def module_family(frame: str) -> str | None:
    """The family of a Python frame such as "nn.Module: Linear_3". None for any other frame."""
    return range_family(frame.removeprefix(_MODULE)) if frame.startswith(_MODULE) else None


def shared_families(names: Sequence[str]) -> list[str]:
    """Each name's family. A name that is alone in its family, or a Python frame, stays as it is."""
    families = [name if ".py(" in name else range_family(name) for name in names]
    sizes = Counter(families)
    return [
        f if sizes[f] > 1 or f == PROFILER_STEP else n for n, f in zip(names, families, strict=True)
    ]


@cache
def is_user_frame(name: str) -> bool:
    """Whether a Python frame such as "train.py(40): main" lies outside PyTorch and Python."""
    frame = re.match(r"(?>.*(?:site|dist)-packages/|.*/lib/python[\d.]+/|)([^(]+\.py)\(\d+\)", name)
    if not frame:
        return name.startswith(("<ipython-input", "<string>", "<stdin>"))
    package = frame[1].split("/")[0].removesuffix(".py")
    is_generated = "torchinductor_" in frame[1]
    return not (is_generated or package in _FRAMEWORKS or package in sys.stdlib_module_names)
