"""Operations on a guest that work on either host: baking, booting, configuring and connecting by SSH."""
