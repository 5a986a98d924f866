from typing import Any

def supported_isas() -> list[str]: ...
def active_isa() -> str: ...
def select_isa(name: str, /) -> None: ...

# The engine; csrc/engine/bindings.cpp has the signatures.
Linear: Any
Model: Any
Request: Any
