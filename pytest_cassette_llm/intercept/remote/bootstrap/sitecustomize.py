"""A Python child runs this file as it starts, since its folder is first on PYTHONPATH.

It serves where the package can be imported but its .pth file isn't read, as in a zipped app. That
Python may be of any version and from any environment, so this file keeps to old syntax and says
nothing if it can't join. It also runs the `sitecustomize` that it has hidden, if there is one.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _prepare_to_join(link):  # type: ignore[no-untyped-def]
    try:
        from pytest_cassette_llm.intercept.remote.joining import prepare, start
    except Exception:
        return
    if link:
        prepare(link)
    else:
        start()


def _step_aside():  # type: ignore[no-untyped-def]
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if "sitecustomize" not in str(getattr(error, "name", error)):
            raise
    finally:
        # The import that is running this file fails unless it finds a module by that name.
        sys.modules.setdefault("sitecustomize", ours)


try:
    if __name__ == "sitecustomize":
        _step_aside()  # type: ignore[no-untyped-call]
finally:
    # multiprocessing runs this file by its path, and gives it the link as a global.
    _prepare_to_join(globals().get("LINK"))  # type: ignore[no-untyped-call]
