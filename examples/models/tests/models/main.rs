//! Tiny models with random weights, so that no test needs the network. The examples' `--check`
//! compares the real ones with their reference implementations.

mod speech;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use image::{GrayImage, Luma, Rgba, RgbaImage};
use kernweave::prelude::*;
use kernweave_models::classification::Picture;
use kernweave_models::generation::{Chat, Generator, Sampling};
use kernweave_models::{Model, Target};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

const WIDTH: usize = 16;
const CONTEXT: usize = 80;

/// A Llama of two layers. Its weights are multiples of 1/64, which every type holds exactly.
fn tiny_llama(dtype: DType, changes: Value) -> TempDir {
    let mut config = json!({
        "model_type": "llama", "hidden_act": "silu", "hidden_size": WIDTH, "vocab_size": 50,
        "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
        "num_key_value_heads": 1, "max_position_embeddings": CONTEXT, "rms_norm_eps": 1e-5,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), vec![50, WIDTH]),
        ("model.norm".to_owned(), vec![WIDTH]),
        ("lm_head".to_owned(), vec![50, WIDTH]),
    ];
    for layer in 0..2 {
        let parts: [(_, &[usize]); _] = [
            ("input_layernorm", &[WIDTH]),
            ("self_attn.q_proj", &[WIDTH, WIDTH]),
            ("self_attn.k_proj", &[WIDTH / 2, WIDTH]),
            ("self_attn.v_proj", &[WIDTH / 2, WIDTH]),
            ("self_attn.o_proj", &[WIDTH, WIDTH]),
            ("post_attention_layernorm", &[WIDTH]),
            ("mlp.gate_proj", &[24, WIDTH]),
            ("mlp.up_proj", &[24, WIDTH]),
            ("mlp.down_proj", &[WIDTH, 24]),
        ];
        shapes.extend(
            parts.map(|(name, shape)| (format!("model.layers.{layer}.{name}"), shape.into())),
        );
    }

    let mut state = 1_u64;
    let mut draw = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 57) as f64 / 64.0 - 1.0
    };
    let encode =
        |(_, shape): &(_, Vec<usize>)| dtype.encode((0..shape.iter().product()).map(&mut draw));
    let data: Vec<_> = shapes.iter().map(encode).collect();
    let stored: Dtype = serde_json::from_value(dtype.to_string().to_uppercase().into()).unwrap();
    let tensors = shapes.into_iter().zip(&data).map(|((name, shape), bytes)| {
        (format!("{name}.weight"), TensorView::new(stored, shape, bytes).unwrap())
    });
    let folder = tempdir().unwrap();
    let weights = safetensors::serialize(tensors, None).unwrap();
    fs::write(folder.path().join("model.safetensors"), weights).unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn model(folder: &TempDir) -> Model {
    folder.path().to_str().unwrap().parse().unwrap()
}

fn device() -> Device {
    let cache = std::env::var_os("KERNWEAVE_TEST_CACHE");
    cache.into_iter().fold(Device::builder(), |builder, cache| builder.cache(cache)).best().unwrap()
}

fn load(folder: &TempDir) -> Result<Generator> {
    let target = Target::new(device(), DType::F32)?;
    Generator::load(&model(folder), &target, usize::MAX, Sampling::GREEDY)
}

fn generate(generator: &mut Generator, prompt: &[u32]) -> Result<Vec<u32>> {
    generator.generate(prompt)?.collect()
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, text: &str) {
    let error = format!("{:#}", result.err().expect("it should be refused"));
    assert!(error.contains(text), "{error}");
}

#[test]
fn a_text_goes_on_alike_from_a_prompt_of_any_length_and_weights_of_any_type() {
    let mut generator = load(&tiny_llama(DType::F32, json!({}))).unwrap();
    let text = [vec![7], generate(&mut generator, &[7]).unwrap()].concat();
    assert_eq!(text.len(), CONTEXT);
    assert!(text[CONTEXT - 20..].windows(2).any(|pair| pair[0] != pair[1]), "{text:?}");
    for len in [2, 3, 18, 33, 65, 66, CONTEXT - 1] {
        // Another text first, so that the cache does not hold the right one already.
        generate(&mut generator, &[3; CONTEXT - 1]).unwrap();
        assert_eq!(generate(&mut generator, &text[..len]).unwrap(), text[len..], "after {len}");
    }
    assert_refused(generate(&mut generator, &[]), "is empty");
    assert_refused(generate(&mut generator, &text), "no room to answer");
    assert_refused(generate(&mut generator, &[50]), "only 50 words");

    let end = text[10];
    let len = text[1..].iter().position(|&token| token == end).unwrap() + 1;
    for (dtype, ends) in [(DType::F16, json!(end)), (DType::BF16, json!([99, end]))] {
        let mut generator = load(&tiny_llama(dtype, json!({ "eos_token_id": ends }))).unwrap();
        assert_eq!(generate(&mut generator, &[7]).unwrap(), text[1..=len], "from {dtype}");
    }
}

#[test]
fn a_broken_or_foreign_model_is_refused() {
    for (changes, problem) in [
        (json!({ "model_type": "gpt2" }), "not a Llama"),
        (json!({ "rope_scaling": { "factor": 2 } }), "unscaled"),
        (json!({ "num_attention_heads": 0 }), "0 heads"),
        (json!({ "num_key_value_heads": 0 }), "0 for keys"),
        (json!({ "num_hidden_layers": 3 }), "has no `model.layers.2."),
        (json!({ "vocab_size": 51 }), "is [50, 16], not [51, 16]"),
        (json!({ "hidden_size": "wide" }), "config.json"),
    ] {
        assert_refused(load(&tiny_llama(DType::F32, changes)), problem);
    }
    assert_refused(load(&tiny_llama(DType::F64, json!({}))), "is f64");

    let folder = tiny_llama(DType::F32, json!({}));
    let file = folder.path().join("model.safetensors");
    let whole = fs::read(&file).unwrap();
    for len in [0, 100, whole.len() - 1] {
        fs::write(&file, &whole[..len]).unwrap();
        assert_refused(load(&folder), "model.safetensors");
    }
    fs::remove_file(&file).unwrap();
    assert_refused(load(&folder), "model.safetensors");

    let shard = folder.path().join("shard.safetensors");
    fs::write(&shard, whole).unwrap();
    let keys = kernweave_formats::safetensors::keys(&shard).unwrap().into_iter();
    let map = serde_json::Map::from_iter(keys.map(|key| (key, "shard.safetensors".into())));
    fs::write(file.with_added_extension("index.json"), json!({ "weight_map": map }).to_string())
        .unwrap();
    assert!(load(&folder).is_ok());
    fs::remove_file(shard).unwrap();
    assert_refused(load(&folder), "shard.safetensors, which is missing");
    for missing in ["./absent", "/absent/model", "../absent", "absent"] {
        assert_refused(missing.parse::<Model>(), "neither a folder nor");
    }
}

#[test]
fn tokens_are_drawn_as_often_as_their_softmax_says() {
    const DRAWS: i32 = 2000;
    let device = device();
    // At a temperature of 2 these have the odds 1, 4, 2 and 3.
    let logits = device.upload(&[1.0_f32, 16.0, 4.0, 9.0].map(f32::ln), [4]).unwrap();
    for (top_k, shares) in [
        (0, BTreeMap::from([(0, 0.1), (1, 0.4), (2, 0.2), (3, 0.3)])),
        (2, BTreeMap::from([(1, 4.0 / 7.0), (3, 3.0 / 7.0)])),
    ] {
        let (graph, sampling) = (Graph::new(), Sampling { temperature: 2.0, top_k, seed: 5 });
        let (logits, position) = (graph.constant(&logits), graph.scalar("position", 0_i32));
        assert_refused(
            Sampling { temperature: -1.0, ..sampling }.pick(logits, position),
            "0 or more",
        );
        graph.output("token", sampling.pick(logits, position).unwrap());
        let (mut plan, mut drawn) = (device.compile(&graph).unwrap(), BTreeMap::new());
        for position in 0..DRAWS {
            plan.set("position", position).unwrap();
            plan.run().unwrap();
            *drawn.entry(plan.read::<i64>("token").unwrap()[0]).or_insert(0.0) +=
                1.0 / f64::from(DRAWS);
        }
        assert!(drawn.keys().eq(shares.keys()), "{drawn:?}");
        assert!(
            drawn.iter().all(|(token, share)| (share - shares[token]).abs() < 0.04),
            "{drawn:?}"
        );
    }
}

#[test]
fn a_message_goes_through_the_models_own_template() {
    let folder = tempdir().unwrap();
    let write =
        |name, value: Value| fs::write(folder.path().join(name), value.to_string()).unwrap();
    let words = json!({ "?": 0, "start": 1, "user": 2, "hello": 3, "bot": 4 });
    write(
        "tokenizer.json",
        json!({
            "pre_tokenizer": { "type": "WhitespaceSplit" },
            "model": { "type": "WordLevel", "vocab": words, "unk_token": "?" },
        }),
    );
    let template = "{{ bos_token }} {% for m in messages %}{{ m.role }} {{ m['content'] }}\
        {% endfor %}{% if add_generation_prompt %} bot{% endif %}";
    write("tokenizer_config.json", json!({ "chat_template": template, "bos_token": "start" }));
    let chat = Chat::load(&model(&folder)).unwrap();
    assert_eq!(chat.prompt("hello {{ 1 }}").unwrap(), [1, 2, 3, 0, 0, 0, 4]);
    assert_refused(chat.prompt(" \n"), "is empty");
}

fn square(path: &Path) -> Result<Vec<[u8; 3]>> {
    Ok(Picture::open(path)?.central_square(5, 4))
}

#[test]
fn grey_transparent_and_very_long_pictures_become_squares_of_colour() {
    let folder = tempdir().unwrap();
    let (png, jpeg) = (folder.path().join("a.png"), folder.path().join("a.jpg"));
    for (path, [width, height]) in [(&png, [1, 1]), (&png, [1, 20_000]), (&jpeg, [90, 17])] {
        GrayImage::from_pixel(width, height, Luma([128])).save(path).unwrap();
        assert_eq!(square(path).unwrap(), [[128; 3]; 16]);
    }
    for (alpha, colour) in [(0, [255; 3]), (51, [255, 204, 204]), (255, [255, 0, 0])] {
        RgbaImage::from_pixel(7, 9, Rgba([255, 0, 0, alpha])).save(&png).unwrap();
        assert_eq!(square(&png).unwrap(), [colour; 16]);
    }
}

#[test]
fn a_missing_or_truncated_picture_is_refused() {
    let folder = tempdir().unwrap();
    for name in ["a.png", "a.jpg"] {
        let path = folder.path().join(name);
        assert_refused(square(&path), name);
        GrayImage::from_fn(64, 64, |x, y| Luma([(x * y) as u8])).save(&path).unwrap();
        let whole = fs::read(&path).unwrap();
        for len in [0, 3, 30, whole.len() * 3 / 4] {
            fs::write(&path, &whole[..len]).unwrap();
            assert_refused(square(&path), name);
        }
    }
}
