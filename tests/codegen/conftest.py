import pytest

from tests.codegen.support import BACK_ENDS


@pytest.fixture(params=BACK_ENDS, ids="-".join)
def back_end(request):
    return request.param
