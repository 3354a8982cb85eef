"""The explanation of an image classifier."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
from flax import nnx

from ...models.vision.simple_vit import SimpleViT
from ...models.vision.staged import StagedClassifier
from ...train.common.errors import ExemplaxError
from ...train.common.progress import track_progress
from ...train.data.examples import Example, iter_decoded, report_unreadable
from ...train.data.images.decode import Pixels, UnreadableImageError, crop_center, decode_image
from ...train.data.images.discovery import list_input_images
from ...train.report.page import Block, Gallery, Picture, Section
from ...train.tasks.images.predictor import ImageClassifier
from ...train.tasks.predictor import RawInputs
from . import saliency, units
from .explanation import ExplainOptions, Explanation, limit_inputs
from .hooks import find_attention_blocks
from .rendering import overlay_heat_map, render_grayscale, render_signed, resize_to_square

# Limits on what the page shows
MAX_UNITS = 8
MAX_PATCHES_PER_UNIT = 9
MAX_FEATURE_MAPS = 16
MAX_FILTERS = 96

OCCLUSION_STRIDES_PER_SIDE = 14


class ImageExplainer:
    """Builds one `Explanation`. Each method is compiled on first use, once for all images."""

    def __init__(self, model: ImageClassifier, options: ExplainOptions) -> None:
        """Validate `options` against `model`, before any image is read."""
        self._model = model
        self._options = options
        self._explanation = Explanation()
        self._filters = units.get_first_layer_filters(model)

        is_staged = isinstance(model.module, StagedClassifier)
        stages = saliency.list_spatial_stages(model) if is_staged else []
        has_attention = is_staged and bool(find_attention_blocks(model.module))
        is_applicable = {
            "grad-cam": bool(stages and model.labels),
            "occlusion": bool(model.labels),
            "attention": has_attention,
            "maps": bool(stages),
            "patches": bool(stages),
            "filters": self._filters is not None,
        }
        self._methods = options.select_methods(
            [name for name in is_applicable if is_applicable[name]]
        )
        options.select_label_index(model.labels)

        late_stage = middle_stage = ""
        if stages:
            # In a ViT, the patch outputs of the last blocks do not reach the class token.
            late_stage = stages[max(0, len(stages) - 3)] if has_attention else stages[-1]
            middle_stage = stages[len(stages) // 2]  # its receptive fields are small
        self._grad_cam_stage = options.select_layer(stages, late_stage)
        self._unit_stage = options.select_layer(stages, middle_stage)
        if stages:
            self._validate_units()

    def explain_images(self, inputs: RawInputs) -> Explanation:
        """Return the explanation of the readable images in `inputs`."""
        examples = self._list_readable_images(inputs)

        @cache
        def get_crop(index: int) -> Pixels:
            return self._load_crop(examples[index])

        for index, example in enumerate(limit_inputs(examples)):
            blocks = list(self._iter_image_blocks(index, get_crop(index)))
            self._explanation.sections.append(Section(example.name, blocks))
        if "patches" in self._methods:
            self._add_patches(examples, get_crop)
        if "filters" in self._methods and self._filters is not None:
            self._explanation.arrays["filters"] = self._filters
            pictures = [Picture(render_signed(kernel)) for kernel in self._filters[:MAX_FILTERS]]
            section = Section("First-layer filters", [Gallery(pictures, 52)])
            self._explanation.sections.append(section)
        return self._explanation

    def _validate_units(self) -> None:
        unit_count = self._model.get_embedding_width(self._unit_stage)
        for unit in self._options.units:
            if not 0 <= unit < unit_count:
                raise ExemplaxError(
                    f"{self._unit_stage} has the units 0 to {unit_count - 1}; got unit={unit}."
                )

    def _list_readable_images(self, inputs: RawInputs) -> list[Example]:
        card = self._model.card
        examples = list_input_images(inputs, card.get_read_options(self._options.reading)).examples
        errors = iter_decoded(examples, card.preprocessing, lambda *_: None)
        results = list(zip(examples, errors, strict=True))
        report_unreadable([pair for pair in results if isinstance(pair[1], UnreadableImageError)])
        return [example for example, error in results if error is None]

    def _load_crop(self, example: Example) -> Pixels:
        preprocessing = self._model.card.preprocessing
        return crop_center(decode_image(example.source, preprocessing)[0], preprocessing)

    def _iter_image_blocks(self, index: int, pixels: Pixels) -> Iterator[Block]:
        """Yield the page blocks of the image at `index`, and record their arrays."""
        model = self._model
        arrays = self._explanation.arrays
        label = 0
        if model.labels:
            logits = model.compute_output([pixels])[0] / model.card.temperature
            label = self._options.select_label_index(model.labels, int(logits.argmax()))
            probability = model.target_encoding.compute_probabilities(logits)[label]
            yield (
                f"Why {model.labels[label]} ({probability:.1%})? "
                "Orange raises its logit, and blue lowers it."
            )

        pictures = [Picture(pixels, "Model input")]
        if "grad-cam" in self._methods:
            heat_map = self._compute_grad_cam(pixels, label)
            arrays[f"grad-cam/{index}"] = heat_map
            caption = f"Grad-CAM at {self._grad_cam_stage}"
            pictures.append(Picture(overlay_heat_map(pixels, heat_map), caption))
        if "occlusion" in self._methods:
            stride = max(1, len(pixels) // OCCLUSION_STRIDES_PER_SIDE)
            heat_map = saliency.compute_occlusion(model, pixels, label, 2 * stride, stride)
            arrays[f"occlusion/{index}"] = heat_map
            caption = f"Occlusion by {2 * stride} px squares"
            pictures.append(Picture(overlay_heat_map(pixels, heat_map), caption))
        yield Gallery(pictures, 200)

        if "attention" in self._methods:
            weights = self._compute_attention(pixels)
            arrays[f"attention/{index}"] = weights
            query = "average patch" if isinstance(model.module, SimpleViT) else "class token"
            yield f"Where the {query} attends in block {self._attention_block_index + 1}:"
            yield Gallery(
                [
                    Picture(overlay_heat_map(pixels, head), f"Head {head_index}")
                    for head_index, head in enumerate(weights[self._attention_block_index])
                ]
            )
        if "maps" in self._methods:
            maps = self._compute_feature_maps(pixels)
            arrays[f"maps/{index}"] = maps
            top_units = np.argsort(-maps.max((0, 1)))[:MAX_FEATURE_MAPS].tolist()
            yield f"Feature maps of {self._unit_stage}:"
            pictures = [
                Picture(render_grayscale(maps[..., unit]), f"Unit {unit}")
                for unit in self._options.units or top_units
            ]
            yield Gallery(pictures, 56)

    def _add_patches(self, examples: Sequence[Example], get_crop: Callable[[int], Pixels]) -> None:
        # The search bypasses the cache in `get_crop`, which would otherwise hold every image.
        crops = map(self._load_crop, track_progress(examples, "Finding patches", len(examples)))
        peaks = units.find_top_peaks(map(self._compute_feature_maps, crops), MAX_PATCHES_PER_UNIT)
        top_units = sorted(range(len(peaks)), key=lambda unit: -peaks[unit][-1].value)[:MAX_UNITS]
        reconstruct_input = units.compile_deconvnet(self._model, self._unit_stage)
        blocks: list[Block] = [
            "The patches that most activate each unit, above their deconvnet reconstructions."
        ]
        for unit in self._options.units or top_units:
            pictures = []
            reconstructions = []
            for peak in peaks[unit]:
                crop = get_crop(peak.image_index)
                reconstruction = reconstruct_input(crop, peak.row, peak.column, unit)
                reconstructions.append(reconstruction)
                box = units.find_receptive_field(reconstruction)
                patches = (crop[box], render_signed(reconstruction[box]))
                pixels = np.vstack([resize_to_square(patch) for patch in patches])
                pictures.append(Picture(pixels, f"{peak.value:.3g}"))
            self._explanation.arrays[f"peaks/{unit}"] = np.array(peaks[unit])
            self._explanation.arrays[f"deconvnet/{unit}"] = np.array(reconstructions)
            blocks += [f"Unit {unit}", Gallery(pictures, 96)]
        self._explanation.sections.append(Section(f"Units of {self._unit_stage}", blocks))

    @cached_property
    def _attention_block_index(self) -> int:
        """The last block of the model or, if a stage was requested, the last up to that stage."""
        module: nnx.Module = self._model.module
        submodules = [module]
        if self._options.layer:
            stages = self._model.stages
            earlier_stages = stages[: stages.index(self._options.layer) + 1]
            submodules = [value for name, value in vars(module).items() if name in earlier_stages]
        block_count = sum(len(find_attention_blocks(submodule)) for submodule in submodules)
        return max(0, block_count - 1)

    @cached_property
    def _compute_grad_cam(self) -> Callable[[Pixels, int], saliency.SaliencyMap]:
        return saliency.compile_grad_cam(self._model, self._grad_cam_stage)

    @cached_property
    def _compute_attention(self) -> Callable[[Pixels], np.ndarray]:
        return saliency.compile_class_attention(self._model)

    @cached_property
    def _compute_feature_maps(self) -> Callable[[Pixels], units.FeatureMaps]:
        return units.compile_feature_maps(self._model, self._unit_stage)
