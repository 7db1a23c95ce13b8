"""A Python child runs this file as it starts, since its folder is first on PYTHONPATH.

That Python may be of any version and from any environment, so this file keeps to old syntax and
says nothing if it can't join. It then runs the `sitecustomize` that it has hidden, if there is one.
"""

import os
import sys

_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _prepare_to_join(link):  # type: ignore[no-untyped-def]
    try:
        from pytest_cassette_llm.intercept.remote import joining
    except Exception:
        return
    # Another installed copy may be of another release, whose messages differ.
    if os.path.realpath(joining.BOOTSTRAP) == os.path.realpath(_FOLDER):
        joining.prepare(link)


def _step_aside():  # type: ignore[no-untyped-def]
    sys.path[:] = [each for each in sys.path if os.path.abspath(each) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError as error:
        if "sitecustomize" not in str(getattr(error, "name", error)):
            raise
    finally:
        # The import that is running this file fails unless it finds a module by that name.
        sys.modules.setdefault("sitecustomize", ours)


# multiprocessing runs this file by its path, and gives it the link as a global.
_link = globals().get("LINK") or os.environ.get("LLM_CASSETTE_PARENT")
try:
    if __name__ == "sitecustomize":
        _step_aside()  # type: ignore[no-untyped-call]
finally:
    if _link:
        _prepare_to_join(_link)  # type: ignore[no-untyped-call]
