from cntkpy._core.storage import Storage

class Copy:
    def hand_back(self, storage: Storage) -> None: ...
