use kernweave::{Attributes, DType, Graph, Number, Operand, Tensor};

use super::{Action, AsWritten, Evaluator, Pipeline, Semantics, Step, Value};
use crate::Result;

/// The statements with their steps in postfix order.
fn postfix(text: &str) -> String {
    let Pipeline { source, statements } = Pipeline::open(text).unwrap();
    let word = |step: &Step| match &step.action {
        Action::Push(number) => number.to_string(),
        Action::Load => source.at(step.span).to_owned(),
        Action::Subscript(all) => format!("[{}]", all.len()),
        Action::Call(call) => {
            let attributes = call.attributes.iter().map(|(name, value)| format!(":{name}={value}"));
            call.operation.clone() + &attributes.collect::<String>()
        }
    };
    let words = |steps: &[Step]| steps.iter().map(word).collect::<Vec<_>>().join(" ");
    statements.iter().map(|statement| words(&statement.steps)).collect::<Vec<_>>().join("; ")
}

/// The type of `y`, given an `x` that is `f32[2, 3]`.
fn type_of_y(text: &str, semantics: &mut dyn Semantics) -> Result<String> {
    let (pipeline, graph) = (Pipeline::open(text)?, Graph::new());
    let inputs = [("x", Value::Tensor(graph.input("x", DType::F32, [2, 3])))].into();
    let mut evaluator = Evaluator::new(&pipeline, &graph, inputs, semantics);
    evaluator.evaluate()?;
    Ok(format!("{:?}", evaluator.result("y")?))
}

fn message(text: &str) -> String {
    type_of_y(text, &mut AsWritten).expect_err(text).to_string()
}

#[test]
fn operators_bind_as_in_python() {
    assert_eq!(postfix("y = a + b * c @ d.T"), "a b c mul d transpose matmul add");
    assert_eq!(postfix("y = a - b - c / d / e"), "a b sub c d div e div sub");
    assert_eq!(postfix("y = -a.T * -(b + c)"), "a transpose neg b c add neg mul");
    assert_eq!(postfix("y = a+1>=2*b"), "a 1 add 2 b mul ge");
    assert_eq!(postfix("y = a<<b+1>>2 < c>>1"), "a b 1 add shl 2 shr c 1 shr lt");
    assert_eq!(postfix("y = -a ** -b ** c % d"), "a b c pow neg pow neg d rem");
    assert_eq!(postfix("y = a.T[b:, -1] ** 2"), "a transpose b 1 neg [2] 2 pow");
}

#[test]
fn subscripts_give_the_shapes_of_numpy() {
    for (text, shape) in [
        ("x[1]", "[3]"),
        ("x[..., -1]", "[2]"),
        ("x[:, 1:]", "[2, 2]"),
        ("x[None, :9, ..., None, ::2]", "[1, 2, 1, 2]"),
        ("x[::-1, -1:0:-1]", "[2, 2]"),
        ("x[1:1, 2 - 3:]", "[0, 1]"),
        ("x[:, arange(len=5) % 3][0]", "[5]"),
        ("x[None][0, :, arange(len=5)]", "[5, 2]"),
        ("x[None][:, 0, arange(len=5)]", "[1, 5]"),
        ("x[None][:, arange(len=5)[:, None], ..., 0]", "[5, 1, 1]"),
        ("x[None, None][:, arange(len=5), :, 0]", "[5, 1, 2]"),
        ("einsum(x, x, equation='ij,kj') ** 2", "[2, 2]"),
    ] {
        assert_eq!(
            type_of_y(&format!("y = {text}"), &mut AsWritten).unwrap(),
            format!("f32{shape}"),
            "{text}"
        );
    }
}

#[test]
fn ranges_take_the_elements_of_python() {
    let taken = |start, end, step| {
        let (range, step) = super::subscript::ascending([start, end, Some(step)], 7).unwrap();
        Vec::from_iter(range.step_by(step.unsigned_abs() as usize))
    };
    assert_eq!(taken(Some(-3), Some(99), 1), [4, 5, 6]);
    assert_eq!(taken(None, None, -3), [0, 3, 6]);
    assert_eq!(taken(Some(5), Some(0), -2), [1, 3, 5]);
    assert_eq!(taken(Some(99), Some(-4), -2), [4, 6]);
    assert!(taken(Some(-99), None, -1).is_empty() && taken(Some(4), Some(2), 1).is_empty());
}

#[test]
fn shifts_of_whole_numbers_are_exact() {
    let fold = |name, a, b| super::fold::fold(name, &[Number::Int(a), Number::Int(b)]);
    for (name, a, b, expected) in [
        ("shl", 3, 62, 3 << 62),
        ("shl", 3, -1, 0),
        ("shr", -7, 1, -4),
        ("shr", -7, -1, -1),
        ("shr", 7, 500, 0),
    ] {
        assert_eq!(fold(name, a, b), Some(Number::Int(expected)), "{name}({a}, {b})");
    }
    let masked = "y = and(bitcast(x, to=u32) >> 23, (1 << 8) - 1)";
    assert_eq!(type_of_y(masked, &mut AsWritten).unwrap(), "u32[2, 3]");
}

#[test]
fn numbers_have_many_forms() {
    assert_eq!(postfix("y = f(2, 2., .5, 1e-3-1, inf, true)"), "2 2.0 0.5 0.001 1 sub inf true f");
}

#[test]
fn attributes_take_numbers_flags_lists_and_types() {
    assert_eq!(
        postfix("y = f(a == b, axis=-1, eps=1e-3, keep=true, shape=[2, -1,], to=bf16, z=[])"),
        "a b eq f:axis=-1:eps=0.001:keep=true:shape=[2, -1]:to=bf16:z=[]"
    );
}

#[test]
fn attributes_may_be_computed_from_names() {
    for (text, ty) in [
        ("reshape(x, shape=[n + 1, -1, n >> 1])", "f32[3, 2, 1]"),
        ("eye(n=2 * n, to=f16, m=n)", "f16[4, 2]"),
        ("x[0] + sum(x, axis=n - 2)", "f32[3]"),
    ] {
        assert_eq!(type_of_y(&format!("n = 2; y = {text}"), &mut AsWritten).unwrap(), ty);
    }
}

#[test]
fn comments_line_ends_and_a_byte_order_mark_are_skipped() {
    let text = "\u{feff}# (first; \r\na = x # é\r\n\r\nb = f(a, # one\r\n  a);; y = b\r\n";
    assert_eq!(postfix(text), "x; a a f; b");
    assert_eq!(postfix(&text.replace('\n', "")), "x; a a f; b");
}

#[test]
fn long_expressions_need_no_stack() {
    for text in
        [format!("y = 1{}", " + 1".repeat(100_000)), format!("y = {}1", "-".repeat(100_000))]
    {
        assert_eq!(type_of_y(&text, &mut AsWritten).unwrap(), "f64[]");
    }
}

#[test]
fn deep_brackets_are_refused_in_a_few_lines() {
    for opener in ["(", "abs("] {
        let message = message(&format!("y = {}x", opener.repeat(100_000)));
        assert!(message.contains("nest more than 100 deep") && message.len() < 400, "{message}");
    }
}

#[test]
fn a_mistake_is_shown_with_its_line_and_a_caret() {
    assert_eq!(
        message("é = x\r\n\ty = é @ x # no\r\n"),
        "matmul at pipeline:2: inner sizes differ: f32[2, 3] @ f32[2, 3]\n   \
         2 |  y = é @ x # no\n     |        ^\nhelp: transpose the right side with `.T`"
    );
}

#[test]
fn each_mistake_is_named() {
    for (text, words) in [
        ("# nothing", "expected a name, and found the end"),
        ("relu(x)", "expected `=`"),
        ("y = x +\nx", "found the end of the line"),
        ("y = (x\nz = x", "close the `(` of line 1"),
        ("y = x)", "expected an operator"),
        ("y = 2x", "`2x` is no number"),
        ("y = x ^ 2", "`^` has no meaning"),
        ("y = einsum(x, equation=\"ij)", "close it with"),
        ("y = x[0, 0, 0]", "has 2 axes"),
        ("y = x[..., ...]", "only one"),
        ("y = x[0.5]", "whole number"),
        ("y = x[x:]", "`slice_at`"),
        ("y = x[x > 0]", "`where`"),
        ("y = sort(sum(x))", "`reshape` it"),
        ("y = var(x, ddof=nan)", "`ddof` is NaN"),
        ("y = x[::0]", "step"),
        ("y = x[2]", "not within axis 0"),
        ("y = 3[0]", "only a dense tensor"),
        ("y = x << 1", "it takes integers, not f32"),
        ("y = x * 1,5", "has a point"),
        ("y = x \u{fffd} 2", "save it as UTF-8"),
        ("y = sum(x, keepdims=True)", "lower case"),
        ("y = sum(x, axis=(0, 1))", "write it as [2, -1]"),
        ("y = sum(x, 0)", "give the rest by name: axis"),
        ("prog.txt", "ends in .kw"),
        ("y = x.t()", "`.T` is the only suffix"),
        ("y = 0 < x < 1", "do not chain"),
        ("y = cast(x, to=f17)", "no type `f17`"),
        ("y = cast(to=f16, x)", "tensors first"),
        ("y = cast(x, to=f16, to=f16)", "set twice"),
        ("y = reshape(x, shape=[1.5])", "64-bit integers"),
        ("y = reshape(x, shape=[[2]])", "write it as [2, -1]"),
        ("y = reshape(x, shape=[x, 2])", "`shape` needs a literal"),
        ("n = 6; y = reshape(x, shape=[n / 2, 2])", "3.0 is none"),
        ("y = arange(len=count)", "no name `count`"),
        ("n = 1; y = sum(x, axis=n, axis=0)", "set twice"),
        ("n = 1; y = sum(axis=n, x)", "tensors first"),
        ("y = add(1, 2, axis=0)", "no attribute `axis`"),
        ("y = rleu(x)", "no operation `rleu`"),
        ("y = x + bias", "give it as an input"),
        ("hidden = x; y = hiden", "hidden"),
        ("y, z = x", "no value for this name"),
        ("y, z = relu(x)", "gives 1 result, not 2"),
        ("z = x", "no result `y`"),
    ] {
        assert!(message(text).contains(words), "{text}: {}", message(text));
    }
}

#[test]
fn only_near_names_are_suggested() {
    let lines = String::from_iter((0..9).map(|nth| format!("layer{nth} = x; ")));
    assert!(message(&lines).contains("no result has a name like it"), "{}", message(&lines));
    assert!(message(&(lines + "y = lyaer3")).contains("the nearest names are: layer3"));
}

#[test]
fn no_prefix_of_a_pipeline_panics() {
    let text = "\u{feff}é, b = f(-x.T @ (1e-3 + x), k=-2, s=[1, -2], to=f16) # c\r\ny = é <= b;";
    for (end, _) in text.char_indices() {
        _ = type_of_y(&text[..end], &mut AsWritten);
    }
}

#[test]
fn several_results_go_to_their_names_in_order() {
    struct Twice;
    impl Semantics for Twice {
        fn call<'g>(
            &mut self,
            graph: &'g Graph,
            _: &str,
            operands: &[Operand<'g>],
            _: Attributes,
        ) -> Vec<Tensor<'g>> {
            ["copy", "transpose"]
                .map(|name| graph.call(name, operands, Attributes::new())[0])
                .into()
        }
    }
    assert_eq!(type_of_y("y, z = both(x)", &mut Twice).unwrap(), "f32[2, 3]");
    assert_eq!(type_of_y("z, y = both(x)", &mut Twice).unwrap(), "f32[3, 2]");
    assert!(type_of_y("y, z = both(both(x))", &mut Twice).is_err());
}
