"""A dictionary that is read by attribute."""

from typing import Any


class Record(dict[str, Any]):
    """Named members that are fixed once it is made.

    >>> sizes = C.variables.Record(words=900, tags=12)
    >>> sizes.tags, sizes.updated_with(tags=20).tags
    (12, 20)
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the record has no member {name!r}; it has {list(self)}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a record cannot be changed; use updated_with")

    def updated_with(self, **members: Any) -> Record:
        """A copy with these members added or replaced."""
        return Record(self, **members)
