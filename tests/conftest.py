pytest_plugins = ["tests.testbed.fixture"]
