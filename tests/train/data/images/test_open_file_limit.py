import resource

from exemplax.train.data.images import records


def test_open_file_limit_falls_back_when_hard_limit_is_refused(monkeypatch):
    accepted_limits = []

    def set_limit(_resource, limits):  # as on macOS
        if limits[0] == resource.RLIM_INFINITY:
            raise ValueError("current limit exceeds maximum limit")
        accepted_limits.append(limits[0])

    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    records.raise_open_file_limit.__wrapped__()
    assert accepted_limits == [10_240]
