"""One architecture is trained on four animal classes twice: from ImageNet weights for 5 epochs,
and from scratch for 40. The published photos are not available, and ResNet-18 replaces AlexNet
unless --data-dir has alexnet.safetensors. Images are 128 pixels wide.
"""

from ...train import finetune, fit
from ...train.report.charts import Chart
from ...train.report.run import extract_series, read_log
from .animals import load_animal_photos, select_checkpoint
from .base import Claim, ExperimentConfig, ExperimentResult

PUBLISHED_ACCURACIES = {"with transfer": "98.81%, AlexNet", "from scratch": "76.90%, AlexNet"}


def run_experiment(config: ExperimentConfig) -> ExperimentResult:
    train, test = load_animal_photos(config)
    checkpoint = select_checkpoint(config)
    image_size = 64 if config.quick else 128
    runs = {
        "with transfer": finetune(
            train,
            source=checkpoint.source,
            strategy="all",
            test=test,
            out=config.scratch_directory / "finetuned",
            epochs=1 if config.quick else 5,
            image_size=image_size,
        ),
        "from scratch": fit(
            train,
            model=checkpoint.architecture,
            test=test,
            out=config.scratch_directory / "scratch",
            epochs=1 if config.quick else 40,
            image_size=image_size,
        ),
    }
    claims = []
    series = []
    for name, run in runs.items():
        measured = f"{run.metrics['test']['accuracy']:.1%}, {checkpoint.architecture}"
        claims.append(Claim(name.capitalize(), PUBLISHED_ACCURACIES[name], measured, None))
        series += extract_series(name, read_log(run.path), "valid/accuracy")
    return ExperimentResult(claims, [Chart("Validation accuracy", "step", series)])
