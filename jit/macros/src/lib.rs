//! Turns a subset of Rust into code that builds Kernweave's IR. Use it through `kernweave`.
//!
//! Each expression becomes a call on `Expr<T>`, where `T` is its type in the original. The original
//! is compiled too, so rustc checks types and borrows, and the macros check only the subset.
//!
//! The examples need all of Kernweave, so `kernweave-core` runs them.

mod control;
mod data;
mod expression;
mod items;
mod methods;
mod pattern;
mod statement;
mod std_macros;
mod views;

use proc_macro::TokenStream;
use syn::{DeriveInput, ItemFn, parse_macro_input};

/// Makes a function a kernel, which `name::launch(extent, arguments…)` adds to a graph.
///
/// One parameter says where the thread is: an `Index1`, `Index2` or `Index3`, for which `launch`
/// takes the extent to cover, or a `Group`, for which it takes a `Grid`. Each `&View`, `&mut View`
/// or `&mut Out` takes a tensor. Any other parameter takes a Rust value, which is compiled in, or a
/// tensor with no axes, which is read at run time.
///
#[cfg_attr(not(doctest), doc = include_str!("examples/kernel.md"))]
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as syn::parse::Nothing);
    items::kernel(parse_macro_input!(item as ItemFn))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Lets kernels call a function, which stays an ordinary Rust function too. If it takes and returns
/// numbers, `name::map(tensors…)` applies it to each element, fused like a built-in operation.
/// One that returns a tuple of numbers gives a tuple of tensors.
///
#[cfg_attr(not(doctest), doc = include_str!("examples/device.md"))]
#[proc_macro_attribute]
pub fn device(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as syn::parse::Nothing);
    let mut function = parse_macro_input!(item as ItemFn);
    let traced = items::device(&function).unwrap_or_else(|error| {
        // rustc would otherwise report the same mistake in its own words.
        function.attrs.push(syn::parse_quote!(#[allow(unused_variables, unused_mut)]));
        function.block = syn::parse_quote!({ ::core::unreachable!() });
        error.into_compile_error()
    });
    // It may be used only by kernels, which call its traced twin, and they have no iterators.
    quote::quote!(#[allow(dead_code, clippy::needless_range_loop)] #function #traced).into()
}

/// Lets kernels use a `Copy` struct whose fields they can all use.
///
#[cfg_attr(not(doctest), doc = include_str!("examples/data.md"))]
#[proc_macro_derive(Data)]
pub fn derive_data(item: TokenStream) -> TokenStream {
    data::derive(parse_macro_input!(item as DeriveInput))
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Gives back the path of a function that a kernel calls, as the type that `#[device]` declares.
///
/// Without that attribute the path does not resolve, and no macro can word that error. rustc does
/// name the macro that the path came from, so this one's name says what to do.
#[doc(hidden)]
#[proc_macro]
pub fn a_called_function_needs_the_device_attribute(path: TokenStream) -> TokenStream {
    let mut tokens = Vec::from_iter(path);
    if let Some(name) = tokens.last_mut() {
        name.set_span(name.span().resolved_at(proc_macro::Span::call_site()));
    }
    tokens.into_iter().collect()
}

/// The error for something outside the subset.
fn unsupported(at: impl quote::ToTokens, what: &str, instead: &str) -> syn::Error {
    syn::Error::new_spanned(at, format!("kernels have no {what}; {instead}"))
}
