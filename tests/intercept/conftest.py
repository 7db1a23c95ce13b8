import pytest

from tests.support.platforms import marking_trio
from tests.support.stacks import STACKS


@pytest.fixture(params=marking_trio(STACKS))
def send(request):
    return STACKS[request.param]
