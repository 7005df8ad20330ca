//! Files that hold tensors by name, and the index of several.

use super::*;

#[test]
fn an_index_leads_to_each_tensors_shard() {
    let folder = tempdir().unwrap();
    let [index, first, second] =
        ["m.index.json", "1.safetensors", "2.safetensors"].map(|it| folder.path().join(it));
    let [u, w] = [2, 3].map(|len| counting(DType::BF16, &[len]));
    safetensors::write(&first, &[("u", &u)]).unwrap();
    safetensors::write(&second, &[("u", &w), ("w", &w)]).unwrap();
    let map = r#"{"metadata":{},"weight_map":{"w":"2.safetensors","u":"1.safetensors"}}"#;
    fs::write(&index, map).unwrap();
    assert_eq!(safetensors::keys(&index).unwrap(), ["u", "w"]);
    assert_eq!(safetensors::read(&index, "u").unwrap(), u);
    assert_refused(safetensors::read(&index, "v"), "the keys are: u, w");

    fs::remove_file(first).unwrap();
    assert_eq!(safetensors::read(&index, "w").unwrap(), w);
    assert_refused(safetensors::read(&index, "u"), "1.safetensors, which is missing");
    for (text, words) in [
        (map.replace("2.", "../2."), "outside"),
        (map.replace("2.", "/2."), "outside"),
        (map.replace("weight_map", "layers"), "no index of shards"),
    ] {
        fs::write(&index, text).unwrap();
        assert_refused(safetensors::read(&index, "w"), words);
    }
}

#[test]
fn only_a_file_of_one_tensor_needs_no_key() {
    with_device(|device, folder| {
        let (path, x) = (folder.join("m.safetensors"), counting(DType::U8, &[1]));
        let keys = Vec::from_iter((10..50).map(|nth| format!("k{nth}")));
        safetensors::write(&path, &Vec::from_iter(keys.iter().map(|key| (&**key, &x)))).unwrap();
        assert_refused(safetensors::load(&path, None, device), "holds 40 tensors");
        assert_refused(safetensors::load(&path, None, device), "k40, k41, and 8 more");
    });
}
