import pytest
import torch
import transformers
from accelerate.state import AcceleratorState, GradientState


@pytest.fixture(autouse=True)
def _forget_accelerates_settings():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture
def watch():
    """`watch(module)` gives the set of devices and dtypes that its results have had."""

    def start(module):
        seen = set()
        module.register_forward_hook(lambda _, inputs, y: seen.add((y.device.type, y.dtype)))
        return seen

    return start


@pytest.fixture
def batches():
    """Four batches for a Linear(4, 1). The second overflows fp16, and no wider format."""
    inputs = torch.rand(4, 2, 4)
    inputs[1] *= 1e6
    return torch.utils.data.DataLoader(inputs.flatten(0, 1), batch_size=2)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """The folder of a saved model."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("llama")
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture
def tokens():
    return torch.randint(3, 64, (2, 12), device="cuda")


@pytest.fixture
def trainer_options(tmp_path):
    return {
        "output_dir": str(tmp_path),
        "max_steps": 6,
        "learning_rate": 1e-2,
        "logging_steps": 1,
        "report_to": [],
        "save_strategy": "no",
        "disable_tqdm": True,
    }


@pytest.fixture
def train(tokens, trainer_options):
    """`train(model, **options)` runs Trainer for a few steps, and gives the losses."""

    def run(model, **options):
        arguments = transformers.TrainingArguments(**trainer_options, **options)
        arguments._n_gpu = 1  # Otherwise Trainer wraps the model in DataParallel.
        examples = [{"input_ids": ids, "labels": ids} for ids in tokens.tolist()]
        trainer = transformers.Trainer(model, arguments, train_dataset=examples)
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    return run
