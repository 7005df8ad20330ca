#!/usr/bin/env python3
"""Writes what the examples are checked against, with the models' reference implementations.

It needs PyTorch, transformers and safetensors. `fixtures` and `halve` also need the network, timm
and sentence-transformers. Each is imported only where it is used.
"""

import argparse
import json
import shutil
import wave
from importlib import import_module
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent / "fixtures"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLASSIFIER = "timm/resnet18.a1_in1k"
LISTENER = "openai/whisper-tiny"
SMALL_FILES = {
    ENCODER: ["config.json", "sentence_bert_config.json", "tokenizer.json"],
    DECODER: ["config.json", "tokenizer_config.json", "tokenizer.json"],
    CLASSIFIER: ["config.json"],
    LISTENER: ["config.json", "preprocessor_config.json"],
}
NEW_TOKENS = 32
PICTURE = "cat.jpg"
SOUND = "vowel.wav"
RATE = 16000
# Both configurations of a Whisper that is small enough to keep with the tests.
TOY_MODEL = {
    "model_type": "whisper",
    "activation_function": "gelu",
    "d_model": 16,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "encoder_layers": 2,
    "max_source_positions": 50,
    "num_mel_bins": 80,
}
TOY_FRONT_END = {
    "sampling_rate": RATE,
    "chunk_length": 1,
    "feature_size": 80,
    "hop_length": 160,
    "n_fft": 400,
}
MESSAGE = "Why is the sky blue? Explain it to a 7-year-old, s'il vous plaît."
TEXTS = [
    "A sparse matrix stores only the entries that are not zero.",
    "",
    "Über 3½ cafés in 東京 — naïve, isn't it?",
    # More tokens than the model takes.
    " ".join(f"On day {day} the river rose by {day * 7 % 11} inches." for day in range(40)),
]


def write(path: Path, **fields: object) -> None:
    lines = (
        f'  "{name}": {json.dumps(value, ensure_ascii=False)}' for name, value in fields.items()
    )
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    print(f"wrote {path}")


def rounded(values: list[float]) -> list[float]:
    return [round(value, 5) for value in values]


def greedy_tokens(model: Any, prompt: list[int]) -> list[int]:
    torch = import_module("torch")
    ids = torch.tensor([prompt])
    result = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    best, second = torch.cat(result.logits).topk(2).values.T
    print(f"the closest choice of a token is won by {(best - second).min():.4f}")
    tokens: list[int] = result.sequences[0, len(prompt) :].tolist()
    return tokens


def embeddings() -> None:
    model = import_module("sentence_transformers").SentenceTransformer(ENCODER, device="cpu")
    vectors = [rounded(vector) for vector in model.encode(TEXTS).tolist()]
    write(FIXTURES / "embeddings.json", texts=TEXTS, embeddings=vectors)


def generation() -> None:
    transformers = import_module("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(DECODER)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": MESSAGE}], add_generation_prompt=True, return_dict=True
    )["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype="float32")
    tokens = greedy_tokens(model, prompt)
    write(FIXTURES / "tokens.json", message=MESSAGE, prompt=prompt, tokens=tokens)


def classification() -> None:
    timm = import_module("timm")
    model = timm.create_model(f"hf-hub:{CLASSIFIER}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image = import_module("PIL.Image").open(FIXTURES / PICTURE).convert("RGB")
    best = model(transform(image)[None])[0].softmax(0).topk(5)
    write(
        FIXTURES / "classes.json",
        picture=PICTURE,
        classes=best.indices.tolist(),
        probabilities=rounded(best.values.tolist()),
    )


def vowel() -> Any:
    """Writes 1.5 s of a voice that glides from "ah" to "ee", and gives its samples."""
    torch = import_module("torch")
    time = torch.arange(RATE * 3 // 2, dtype=torch.float64) / RATE
    pitch = 120 + 50 * time + 6 * torch.sin(30 * time)
    harmonics = torch.arange(1, 36)[:, None] * pitch
    formants = [750 - 300 * time, 1150 + 750 * time, 2500 + 300 * time]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in formants)
    voice = (gains * torch.cos(2 * torch.pi * harmonics.cumsum(1) / RATE)).sum(0)
    torch.manual_seed(0)
    breath = 0.02 * torch.randn(len(time))
    # It starts loud, so that the way in which the edge is padded matters.
    samples = (4000 * (voice + breath) * (0.6 + 0.4 * torch.cos(9 * time))).short()
    with wave.open(str(FIXTURES / SOUND), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.numpy().tobytes())
    return samples / 32768


def write_states(
    name: str, encoder: Any, front_end: Any, positions: list[int], **fields: object
) -> None:
    chunks = [chunk.numpy() for chunk in vowel().split(front_end.n_samples)]
    features = front_end(chunks, sampling_rate=RATE, return_tensors="pt").input_features
    states = encoder.eval()(features).last_hidden_state.flatten(0, 1)
    kept = [rounded(state) for state in states[positions].tolist()]
    fields |= {"sound": SOUND, "count": len(states), "positions": positions, "states": kept}
    write(FIXTURES / name, **fields)


def speech() -> None:
    transformers = import_module("transformers")
    encoder = transformers.WhisperModel.from_pretrained(LISTENER, dtype="float32").encoder
    front_end = transformers.WhisperFeatureExtractor.from_pretrained(LISTENER)
    # The sound ends at position 75.
    write_states("states.json", encoder, front_end, [0, 1, 25, 50, 74, 75, 750, 1499])


def toy_speech() -> None:
    torch, transformers = import_module("torch"), import_module("transformers")
    whisper = import_module("transformers.models.whisper.modeling_whisper")
    encoder = whisper.WhisperEncoder(transformers.WhisperConfig(**TOY_MODEL))
    torch.manual_seed(0)
    for name, parameter in encoder.named_parameters():
        # Biases start as zeros and gains as ones, which would hide one that is left out.
        spread = 0.3 if parameter.dim() == 1 else parameter[0].numel() ** -0.5
        parameter.data.normal_(float(name.endswith("norm.weight")), spread)
    weights = {f"model.encoder.{key}": x for key, x in encoder.half().state_dict().items()}
    import_module("safetensors.torch").save_file(weights, FIXTURES / "toy_whisper.safetensors")
    front_end = transformers.WhisperFeatureExtractor(**TOY_FRONT_END)
    # Each end of both chunks, and the end of the sound.
    positions, config = [0, 1, 25, 48, 49, 50, 51, 74, 75, 99], TOY_MODEL | TOY_FRONT_END
    write_states("toy_states.json", encoder.float(), front_end, positions, config=config)


def seeded(folder: Path) -> None:
    torch, transformers = import_module("torch"), import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_theta=1e5,
        tie_word_embeddings=True,
        initializer_range=1 / 24,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).eval()
    for parameter in model.parameters():
        # A norm's gains start as ones, which would hide a gain that is left out.
        if parameter.dim() == 1:
            parameter.data.uniform_(0.5, 1.5)
        parameter.data = parameter.data.bfloat16().float()
    prompt = torch.randint(config.vocab_size, (70,)).tolist()
    tokens = greedy_tokens(model, prompt)
    model.bfloat16().save_pretrained(folder)
    write(folder / "tokens.json", prompt=prompt, tokens=tokens)


def halve(name: str, folder: Path) -> None:
    download = import_module("huggingface_hub").hf_hub_download
    safetensors = import_module("safetensors.torch")
    folder.mkdir(parents=True, exist_ok=True)
    for file in SMALL_FILES[name]:
        shutil.copyfile(download(name, file), folder / file)
    tensors = safetensors.load_file(download(name, "model.safetensors"))
    if name == LISTENER:
        tensors = {key: x for key, x in tensors.items() if key.startswith("model.encoder.")}
    halves = {key: x.half() if x.element_size() == 4 else x for key, x in tensors.items()}
    safetensors.save_file(halves, folder / "model.safetensors")
    if name == CLASSIFIER:
        imagenet = import_module("timm.data").ImageNetInfo()
        config = json.loads((folder / "config.json").read_text())
        labels = imagenet.label_descriptions(detailed=False)
        write(folder / "config.json", **config, label_names=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fixtures", help="write the files in fixtures/ again")
    command = commands.add_parser(
        "seeded", help="write random weights of SmolLM2's shape, and tokens.json for them, offline"
    )
    command.add_argument("folder", type=Path)
    command = commands.add_parser("halve", help="copy a model to a folder, with 16-bit weights")
    command.add_argument("name", choices=SMALL_FILES)
    command.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "seeded":
        seeded(arguments.folder)
    elif arguments.command == "halve":
        halve(arguments.name, arguments.folder)
    else:
        embeddings()
        generation()
        classification()
        speech()
        toy_speech()


if __name__ == "__main__":
    main()
