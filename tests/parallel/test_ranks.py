import os
import sys

import psutil
import pytest
import torch

from nerfcore.parallel.launch import Place
from nerfcore.parallel.ranks import process_group


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such policy")
def test_gloos_threads_never_preempt_the_trainer():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    before, policy = threads(), os.sched_getscheduler(0)
    with process_group(Place(), torch.device("cpu")):
        assert os.SCHED_BATCH in set(map(os.sched_getscheduler, threads() - before))
        assert os.sched_getscheduler(0) == policy
