//! The standard macros that kernels have: assertions, panics and printing.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Lit, LitStr, Macro, Result, Token, parse_quote};

use crate::statement::Translator;
use crate::unsupported;

/// The decimals of a float that is printed without a precision.
const DEFAULT_DECIMALS: usize = 6;

impl Translator {
    pub fn std_macro(&mut self, call: &Macro) -> Result<TokenStream> {
        let name =
            call.path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default();
        let arguments = || {
            call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
                .map(Vec::from_iter)
        };
        let span = call.span();
        match name.as_str() {
            "assert" | "assert_eq" | "assert_ne" | "debug_assert" | "debug_assert_eq"
            | "debug_assert_ne" => {
                let (condition, rest): (Expr, _) =
                    match (name.trim_start_matches("debug_"), &arguments()?[..]) {
                        ("assert", [condition, rest @ ..]) => (condition.clone(), message(rest)),
                        ("assert_eq", [a, b, rest @ ..]) => {
                            (parse_quote!((#a) == (#b)), message(rest))
                        }
                        (_, [a, b, rest @ ..]) => (parse_quote!((#a) != (#b)), message(rest)),
                        _ => return Err(syn::Error::new(span, "the assertion lacks an operand")),
                    };
                let message = rest.unwrap_or_else(|| {
                    format!("assertion failed: {}", condition.to_token_stream())
                });
                let condition = self.value(&condition)?;
                // As in a release build, a debug assertion is not made, and still informs types.
                Ok(match name.starts_with("debug_") {
                    true => quote_spanned!(span=> { let _ = || #condition; __kw::constant(()) }),
                    false => quote_spanned!(span=> __kw::require(#condition, #message)),
                })
            }
            "panic" | "unreachable" => {
                let message =
                    message(&arguments()?).unwrap_or_else(|| format!("`{name}!` was reached"));
                Ok(
                    quote_spanned!(span=> { __kw::require(__kw::constant(false), #message); __kw::zeroed() }),
                )
            }
            "matches" => {
                let mut tokens = call.tokens.clone().into_iter();
                let is_comma = |token: &_| matches!(token, proc_macro2::TokenTree::Punct(mark) if mark.as_char() == ',');
                let subject: TokenStream =
                    tokens.by_ref().take_while(|token| !is_comma(token)).collect();
                let pattern: TokenStream = tokens.filter(|token| !is_comma(token)).collect();
                self.value(&syn::parse2(
                    quote_spanned!(span=> match #subject { #pattern => true, _ => false }),
                )?)
            }
            "print" | "println" => {
                let mut pieces = self.format(&arguments()?)?;
                pieces.extend((name == "println").then(|| quote!(__kw::text("\n"))));
                Ok(quote_spanned!(span=> __kw::print([#(#pieces),*])))
            }
            _ => Err(unsupported(
                &call.path,
                &format!("`{name}!`"),
                "they have `assert!`, `panic!`, `matches!` and `println!`",
            )),
        }
    }

    fn format(&mut self, arguments: &[Expr]) -> Result<Vec<TokenStream>> {
        let Some((first, values)) = arguments.split_first() else { return Ok(Vec::new()) };
        let template = string(first)
            .ok_or_else(|| syn::Error::new_spanned(first, "the format must be a string literal"))?;
        let refuse = || {
            unsupported(
                template,
                "such formats",
                "use `{}`, `{name}` and a precision such as `{:.3}`",
            )
        };
        let (text, mut values, mut pieces) = (template.value(), values.iter(), Vec::new());
        let mut rest = text.as_str();
        while let Some(brace) = rest.find(['{', '}']) {
            let (before, from) = rest.split_at(brace);
            if from.starts_with("{{") || from.starts_with("}}") {
                let literal = &rest[..=brace];
                pieces.push(quote!(__kw::text(#literal)));
                rest = &from[2..];
                continue;
            }
            let (field, after) = from[1..].split_once('}').ok_or_else(refuse)?;
            let (name, style) = field.split_once(':').unwrap_or((field, ""));
            let decimals = match style.trim_end_matches('?') {
                "" => DEFAULT_DECIMALS,
                precision => precision
                    .strip_prefix('.')
                    .and_then(|digits| digits.parse().ok())
                    .ok_or_else(refuse)?,
            };
            let value = match name {
                "" => values.next().ok_or_else(refuse)?.clone(),
                _ => {
                    let mut name: Ident = syn::parse_str(name).map_err(|_| refuse())?;
                    name.set_span(template.span());
                    parse_quote!(#name)
                }
            };
            let value = self.value(&value)?;
            pieces.extend([quote!(__kw::text(#before)), quote!(__kw::show(#value, #decimals))]);
            rest = after;
        }
        pieces.push(quote!(__kw::text(#rest)));
        if values.next().is_some() { Err(refuse()) } else { Ok(pieces) }
    }
}

fn string(expression: &Expr) -> Option<&LitStr> {
    match expression {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}

/// A panic's message is reported as written, without its values.
fn message(arguments: &[Expr]) -> Option<String> {
    arguments.first().and_then(string).map(LitStr::value)
}
