import pytest
from support.snakefiles import Snake


@pytest.fixture
def snake(project):
    return Snake(project)
