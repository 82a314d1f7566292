"""Splits a kernel's PTX into basic blocks, and finds its loops."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_STATEMENT = re.compile(r"(?:@(!?)(%?\w+)\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s]+")
_TOKEN = re.compile(r"^\s*\.loc\s[^\n]*|(?<![$\w])[$\w]++:(?!:)|[@.\w][^;]*;", re.MULTILINE)
_FUNCTION = re.compile(r"\.(entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)([^{;]*)\{")
_PARAMETER = re.compile(r"\.param\b[^,]*?\.([bsuf]\d+)\b[^,)]*\s([A-Za-z_$][\w$]*)")
_LOCATION = re.compile(r"\b(?:loc|inlined_at)\s+(\d+) (\d+) (\d+)")

Dim3 = tuple[int, int, int]


class SourceLocation(NamedTuple):
    line: int
    column: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Instruction:
    operation: str  # "ld"
    modifiers: tuple[str, ...]  # ("global", "f32")
    operands: tuple[str, ...]
    guard: str | None  # The predicate that it runs under.
    is_guard_negated: bool
    location: SourceLocation


@dataclass(slots=True)
class BasicBlock:
    instructions: list[Instruction] = field(default_factory=list)
    branch: Instruction | None = None  # A guarded branch at its end.
    successors: tuple[int, ...] = ()  # With a branch: its target, and then the fall-through block.
    loops: frozenset[int] = frozenset()  # The header blocks of the loops around it.
    rank: int = 0  # Running the lowest rank first makes diverged threads reconverge.
    longest_path: int = 0  # In instructions, from here to the end, without going round a loop.


@dataclass(frozen=True, slots=True, kw_only=True)
class PtxKernel:
    parameters: dict[str, str]  # Each one's type, such as "u64", in order.
    blocks: list[BasicBlock]
    max_threads: int | None  # From __launch_bounds__.
    required_block: Dim3 | None
    uses_dynamic_shared: bool
    callees_know_block: bool  # It calls a function that may read threadIdx or shared memory.
    file: str | None  # Where it is defined.
    line: int
    instructions: list[Instruction]
    operands: frozenset[str]


def parse_kernels(ptx: str, symbols: Iterable[str], *, has_source: bool) -> dict[str, PtxKernel]:
    """Without a source, lines are those of the PTX."""
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(.*)"', ptx)) if has_source else {}
    ptx = re.sub(r"//.*", "", ptx)
    dynamic = set(re.findall(r"\.extern\s+\.shared .* ([\w$]+)\[\]", ptx))
    functions = {match[2]: match for match in _FUNCTION.finditer(ptx)}
    callees = "".join(_body(match) for match in functions.values() if match[1] == "func")
    # Those defined elsewhere may do anything, but for CUDA's own, such as vprintf.
    knows_block = re.search(r"%n?(tid|ctaid)|%lane|\.shared|\.sync", callees) or re.search(
        r"\.extern\s+\.func\s+(?:\([^)]*\)\s*)?_Z", ptx
    )
    kernels = {}
    for symbol in symbols:
        head, body = functions[symbol][3], _with_marked_registers(_body(functions[symbol]))
        defined = _LOCATION.search(body) if files else None
        first_line = 0 if defined else ptx.count("\n", 0, functions[symbol].end()) + 1
        blocks = _basic_blocks(body, defined[1] if defined else None, first_line)
        _find_loops(blocks)
        in_order = sorted(blocks, key=lambda block: block.rank)
        instructions = [instruction for block in in_order for instruction in block.instructions]
        bounds, required = _sides(head, "maxntid"), _sides(head, "reqntid")
        kernels[symbol] = PtxKernel(
            parameters={name: kind for kind, name in _PARAMETER.findall(head)},
            blocks=blocks,
            max_threads=math.prod(bounds) if bounds else None,
            required_block=required,
            uses_dynamic_shared=not dynamic.isdisjoint(re.findall(r"[\w$]+", body)),
            callees_know_block=bool(knows_block)
            and any(i.operation == "call" for i in instructions),
            file=files.get(defined[1]) if defined else None,
            line=int(defined[2]) if defined else first_line,
            instructions=instructions,
            operands=frozenset(operand for i in instructions for operand in i.operands),
        )
    return kernels


def _body(function: re.Match[str]) -> str:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(function.string, function.end()):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return function.string[function.end() : brace.start()]
    return ""


def _with_marked_registers(body: str) -> str:
    """Compilers start a register's name with %, but people need not."""
    listed = ",".join(re.findall(r"\.reg(?:\s*\.\w+)+\s+([^;]+);", body))
    names = {re.sub(r"<\d+>", r"\\d+", name.strip()) for name in listed.split(",")}
    unmarked = "|".join(name for name in names if name[:1].isalpha())
    return re.sub(rf"(?<![%.$\w])({unmarked})(?![.\w])", r"%\1", body) if unmarked else body


def _sides(head: str, directive: str) -> Dim3 | None:
    if not (listed := re.search(rf"\.{directive}\s+(\d+(?:\s*,\s*\d+)*)", head)):
        return None
    x, y, z = (*map(int, listed[1].split(",")), 1, 1)[:3]
    return x, y, z


def _basic_blocks(body: str, source_file: str | None, first_line: int) -> list[BasicBlock]:
    blocks, location, position = [BasicBlock()], SourceLocation(first_line, 0), 0
    starts: dict[str, int] = {}
    jumps: dict[int, tuple[Instruction, int | None]] = {}
    for match in _TOKEN.finditer(body):
        token = match[0].strip()
        if source_file is None:
            location = SourceLocation(location.line + body.count("\n", position, match.end()), 0)
            position = match.end()
        if token.startswith(".loc") and not token.startswith(".local"):
            in_source = [
                (int(n), int(c)) for file, n, c in _LOCATION.findall(token) if file == source_file
            ]
            location = SourceLocation(*in_source[0]) if in_source and in_source[0][0] else location
        elif token.endswith(":"):
            starts[token[:-1]] = len(blocks)
            blocks.append(BasicBlock())
        elif parts := _STATEMENT.fullmatch(token[:-1]):
            operation, *modifiers = parts[3].split(".")
            instruction = Instruction(
                operation=operation,
                modifiers=tuple(modifier.partition("::")[0] for modifier in modifiers),
                operands=tuple(_OPERAND.findall(parts[4])),
                guard=parts[2],
                is_guard_negated=bool(parts[1]),
                location=location,
            )
            blocks[-1].instructions.append(instruction)
            if operation in ("bra", "ret", "exit", "trap"):
                # Inline assembly repeats its labels, so a jump back takes the latest.
                label = instruction.operands[0] if operation == "bra" else ""
                jumps[len(blocks) - 1] = instruction, starts.get(label)
                blocks.append(BasicBlock())
    end = len(blocks) - 1
    for index, block in enumerate(blocks[:-1]):
        if index not in jumps:
            block.successors = (index + 1,)
            continue
        jump, behind = jumps[index]
        target = behind or (starts.get(jump.operands[0], end) if jump.operation == "bra" else end)
        block.branch = jump if jump.guard else None
        block.successors = (target, index + 1) if jump.guard else (target,)
    return blocks


def _find_loops(blocks: list[BasicBlock]) -> None:
    rank = {block: at for at, block in enumerate(_flow_order(blocks, lambda _: 0))}
    predecessors: dict[int, list[int]] = {block: [] for block in rank}
    for block in rank:
        for successor in blocks[block].successors:
            predecessors[successor].append(block)
    for first, sources in predecessors.items():
        pending = [source for source in sources if rank[source] >= rank[first]]
        inside = {first} if pending else set()
        while pending:
            if (block := pending.pop()) not in inside:
                inside.add(block)
                pending += predecessors[block]
        for block in inside:
            blocks[block].loops |= {first}
    # Visiting a loop's exits first puts them after its body.
    order = _flow_order(blocks, lambda block: len(blocks[block].loops))
    for at, block in reversed(list(enumerate(order))):
        path_after = max((blocks[s].longest_path for s in blocks[block].successors), default=0)
        blocks[block].rank = at
        blocks[block].longest_path = len(blocks[block].instructions) + path_after


def _flow_order(blocks: list[BasicBlock], visit_key: Callable[[int], int]) -> list[int]:
    """Reverse postorder of the blocks that can be reached."""
    finished, seen, stack = [], {0}, [0]
    while stack:
        unseen = [s for s in blocks[stack[-1]].successors if s not in seen]
        if unseen:
            stack.append(min(unseen, key=visit_key))
            seen.add(stack[-1])
        else:
            finished.append(stack.pop())
    return finished[::-1]
