"""Each benchmark prints a Markdown table. Run them on an idle machine."""

from cyclopts import App

from . import (
    engine,
    explanations,
    faults,
    gpu,
    image_throughput,
    image_training,
    limits,
    loaders,
    parity,
    text,
    text_parity,
    translation,
    vectors,
    verbs,
)

COMMANDS_BY_GROUP = {
    "General": {
        "verbs": verbs.benchmark_verbs,
        "limits": limits.benchmark_limits,
        "large-tables": limits.benchmark_large_tables,
        "streaming": limits.benchmark_streaming,
        "gpu": gpu.benchmark_gpu,
        "explanations": explanations.benchmark_explanations,
    },
    "Images": {
        "parity": parity.check_image_parity,
        "inference": image_throughput.benchmark_inference,
        "step": image_throughput.benchmark_step,
        "loader": loaders.benchmark_loader,
        "lock-time": loaders.benchmark_lock_time,
        "index": loaders.benchmark_index,
        "finetune": image_training.benchmark_finetune,
        "fashion-mnist": image_training.benchmark_fashion_mnist,
        "cifar10": image_training.benchmark_cifar10,
        "scaling": image_training.benchmark_scaling,
    },
    "Vectors": {
        "gcide": vectors.write_gcide_corpus,
        "words": vectors.benchmark_word_vectors,
        "documents": vectors.benchmark_document_vectors,
        "growth": vectors.benchmark_vector_scaling,
    },
    "Text": {
        "text-parity": text_parity.check_text_parity,
        "agreement": text_parity.check_label_agreement,
        "sentiment": text.benchmark_sentiment,
        "entities": text.benchmark_entities,
        "using": text.benchmark_text_inference,
        "lstm": text.benchmark_lstm_step,
        "elmo": text.benchmark_elmo,
    },
    "Translation": {
        "t5-parity": translation.check_t5_parity,
        "decoding": translation.benchmark_decoding,
        "translator": translation.benchmark_translator_training,
    },
    "Engine": {
        "faults": faults.faults,
        "overhead": engine.benchmark_overhead,
        "saving": engine.benchmark_saving,
    },
}

app = App(name="python -m exemplax.research.benchmarks", help=__doc__)
for group, commands in COMMANDS_BY_GROUP.items():
    for name, function in commands.items():
        app.command(function, name=name, group=group)

if __name__ == "__main__":
    app()
