from faults import FAULTS, plant


def test_every_fault_can_still_be_planted():
    for name, fault in FAULTS.items():
        compile(plant(fault), name, "exec")
