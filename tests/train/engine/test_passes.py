import jax
import pytest

from exemplax.train.engine.passes import PassLayout, StepMemoryError, list_layouts, select_layout


def test_select_layout_skips_ruled_out_sizes_and_keeps_micro_batches_whole():
    layouts = list_layouts(96, 8, can_split=False)
    measured_row_counts = []
    assert [layout.rows_per_pass for layout in layouts] == [96, 48, 32, 24, 16, 8]

    def measure_memory(layout):
        measured_row_counts.append(layout.rows_per_pass)
        if layout.rows_per_pass == 96:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: while autotuning")
        return 100 * layout.rows_per_pass

    assert select_layout(layouts, measure_memory, 2500) == PassLayout(4, 3, 8)
    assert measured_row_counts == [96, 48, 24]
    with pytest.raises(StepMemoryError, match="micro_batch_size=8"):
        select_layout(layouts, measure_memory, 799)
