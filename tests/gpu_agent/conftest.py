from tests.gpu_agent.modules import brief_measurements

__all__ = ["brief_measurements"]
