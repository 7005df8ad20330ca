use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Result, parse_quote};

use crate::unsupported;

pub(crate) fn derive(mut input: DeriveInput) -> Result<TokenStream> {
    let Data::Struct(structure) = &input.data else {
        return Err(unsupported(
            &input.ident,
            "enums or unions",
            "use a struct, or integer constants",
        ));
    };
    let fields = structure.fields.members().zip(&structure.fields).map(|(member, field)| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::kernweave::Data>::describe(offset + ::core::mem::offset_of!(Self, #member), parts);)
    });
    input
        .generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(::kernweave::Data)));
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        // SAFETY: every field is `Data`, and is described at its own offset.
        #[automatically_derived]
        unsafe impl #generics ::kernweave::Data for #name #arguments #bounds {
            fn describe(offset: usize, parts: &mut ::std::vec::Vec<::kernweave::__private::Part>) {
                #(#fields)*
            }
        }
    })
}
