"""Lets MooncakeConnector start without a GPU. Python loads this in every engine process."""

import torch

torch.accelerator.current_device_index = lambda: 0
