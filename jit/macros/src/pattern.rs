//! Patterns, as the tests that they make and the variables that they bind.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Index, Pat, RangeLimits, Result};

use crate::statement::Translator;
use crate::unsupported;

#[derive(Default)]
pub(crate) struct Matcher {
    tests: Vec<TokenStream>,
    pub bindings: TokenStream,
}

impl Matcher {
    /// Whether the pattern matches.
    pub fn test(&self) -> TokenStream {
        self.tests
            .iter()
            .fold(quote!(__kw::constant(true)), |all, test| quote!(__kw::bitand(#all, #test)))
    }
}

/// By Rust's naming rules: a constant, a type or a constructor, and not a variable or a function.
pub(crate) fn is_capitalised(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

impl Translator {
    /// Declares the variables of a pattern that always matches `value`.
    pub fn bind(&mut self, pattern: &Pat, value: &TokenStream) -> Result<TokenStream> {
        Ok(self.matcher(pattern, value)?.bindings)
    }

    pub fn matcher(&mut self, pattern: &Pat, value: &TokenStream) -> Result<Matcher> {
        let mut matcher = Matcher::default();
        self.destructure(pattern, value, &mut matcher).map(|()| matcher)
    }

    fn destructure(
        &mut self,
        pattern: &Pat,
        value: &TokenStream,
        matcher: &mut Matcher,
    ) -> Result<()> {
        let span = pattern.span();
        let compared = |function, constant: &dyn ToTokens| {
            let function = Ident::new(function, span);
            quote_spanned!(span=> __kw::#function(#value, __kw::constant(#constant)))
        };
        let field = |member: &dyn ToTokens| quote_spanned!(span=> __kw::matched(#value, __kw::field(#value, |whole| &whole.#member)));
        match pattern {
            Pat::Wild(_) => {}
            Pat::Lit(_) | Pat::Path(_) | Pat::Const(_) => {
                matcher.tests.push(compared("eq", pattern))
            }
            Pat::Ident(binding) if is_capitalised(&binding.ident) => {
                matcher.tests.push(compared("eq", &binding.ident))
            }
            Pat::Ident(binding) if binding.by_ref.is_none() => {
                let name = &binding.ident;
                let read = quote_spanned!(span=> __kw::read(#value));
                let initial = if binding.mutability.is_some() {
                    quote_spanned!(span=> __kw::variable(#read))
                } else {
                    read
                };
                matcher.bindings.extend(quote!(let #name = #initial;));
                self.variables.push(name.clone());
                binding
                    .subpat
                    .iter()
                    .try_for_each(|(_, inner)| self.destructure(inner, value, matcher))?;
            }
            Pat::Range(range) => {
                let below =
                    if matches!(range.limits, RangeLimits::Closed(_)) { "le" } else { "lt" };
                matcher.tests.extend(range.start.iter().map(|start| compared("ge", start)));
                matcher.tests.extend(range.end.iter().map(|end| compared(below, end)));
            }
            Pat::Or(choice) => {
                let mut any = quote!(__kw::constant(false));
                for case in &choice.cases {
                    let case_matcher = self.matcher(case, value)?;
                    if !case_matcher.bindings.is_empty() {
                        return Err(unsupported(
                            case,
                            "variables in `|` patterns",
                            "give each case an arm of its own",
                        ));
                    }
                    let test = case_matcher.test();
                    any = quote!(__kw::bitor(#any, #test));
                }
                matcher.tests.push(any);
            }
            Pat::Paren(inner) => self.destructure(&inner.pat, value, matcher)?,
            Pat::Reference(inner) => {
                self.destructure(&inner.pat, &quote!(__kw::deref(#value)), matcher)?
            }
            Pat::Tuple(syn::PatTuple { elems, .. })
            | Pat::TupleStruct(syn::PatTupleStruct { elems, .. }) => {
                for (index, inner) in elems.iter().enumerate() {
                    self.destructure(inner, &field(&Index { index: index as u32, span }), matcher)?;
                }
            }
            Pat::Struct(structure) => {
                structure.fields.iter().try_for_each(|inner| {
                    self.destructure(&inner.pat, &field(&inner.member), matcher)
                })?;
            }
            Pat::Slice(array) => {
                for (index, inner) in array.elems.iter().enumerate() {
                    self.destructure(
                        inner,
                        &quote_spanned!(span=> __kw::matched(#value, __kw::index(#value, __kw::constant(#index)))),
                        matcher,
                    )?;
                }
            }
            Pat::Rest(_) => {
                return Err(unsupported(
                    pattern,
                    "`..` in tuples or arrays",
                    "write `_` for each element",
                ));
            }
            _ => {
                return Err(unsupported(
                    pattern,
                    "such patterns",
                    "bind the value to a plain variable",
                ));
            }
        }
        Ok(())
    }
}
