"""A script for Paddle that trains with fleet on the files in a folder, and saves each worker's weights there."""

import os
import sys
from pathlib import Path

import numpy as np
from paddle import fluid
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.collective import DistributedStrategy, TrainStatus, fleet

folder = Path(sys.argv[1])
fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
assert os.environ["PADDLE_CURRENT_ENDPOINT"] == fleet.worker_endpoints()[fleet.worker_index()]

x = fluid.data("x", [None, 2])
loss = fluid.layers.mean(fluid.layers.fc(x, 1, bias_attr=False, param_attr=fluid.initializer.Constant(0)))
fleet.distributed_optimizer(fluid.optimizer.SGD(1), DistributedStrategy()).minimize(loss)
exe = fluid.Executor(fluid.CPUPlace())
exe.run(fleet.startup_program)

dataset = fluid.DatasetFactory().create_dataset("InMemoryDataset")
dataset.set_use_var([x])
dataset.set_batch_size(1)
dataset.set_filelist(fleet.split_files(sorted(folder.glob("*.txt"))))
dataset.load_into_memory()
exe.train_from_dataset(fleet.main_program, dataset)  # with unequal shares
fleet.save_check_point(exe, folder, TrainStatus(0))

dataset.global_shuffle(fleet)
assert dataset.get_shuffle_data_size(fleet) == fleet.worker_num() * dataset.get_shuffle_data_size()
exe.run(fleet.startup_program)
assert fleet.load_check_point(exe, folder, fleet.worker_index()).next() == 1
exe.train_from_dataset(fleet.main_program, dataset)
print(*np.array(fluid.global_scope().find_var("fc_0.w_0").get_tensor()).ravel())
